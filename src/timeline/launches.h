/* Remembers recent calls that queued work on a device, until that work is read. */
#pragma once

#include "timeline/span_state.h"

struct launch {
    uint64_t correlation;
    uint64_t ticks; /* 0 in a free place */
    int64_t time_ns;
    int64_t tid;
    struct span_origin origin;
    uint32_t collective; /* from collectives_add, or 0 */
    bool is_in_a_span;   /* so that a flow can start there */
    bool has_flow;
};

/* A table in which newer launches replace older ones. A zeroed one is empty. */
struct launches {
    struct launch *table;
};

/* False unless the record is a launch. That of a span is its last argument. */
static inline bool launch_correlation_of(const struct journal_record *record, uint64_t *correlation)
{
    if (record->kind == RECORD_LAUNCH) {
        *correlation = (uint64_t)record->fields[LAUNCH_CORRELATION];
        return true;
    }
    if ((record->kind != RECORD_BEGIN && record->kind != RECORD_TIMED) || record->arg_count == 0)
        return false;
    const struct trace_arg *last = &record->args[record->arg_count - 1];
    if (last->type != SIDETRACE_ARG_FLOW_FROM || !text_is(last->key, LAUNCH_FLOW))
        return false;
    *correlation = (uint64_t)last->integer;
    return true;
}

/* False without memory. */
bool launches_add(struct launches *launches, const struct launch *launch);
struct launch *launches_find(const struct launches *launches, uint64_t correlation);
void launches_free(struct launches *launches);
