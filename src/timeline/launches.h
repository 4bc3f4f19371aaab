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
bool launch_correlation_of(const struct journal_record *record, uint64_t *correlation);
/* False without memory. */
bool launches_add(struct launches *launches, const struct launch *launch);
struct launch *launches_find(const struct launches *launches, uint64_t correlation);
void launches_free(struct launches *launches);
