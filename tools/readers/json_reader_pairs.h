/* Joins begin and end events into spans. An end closes the latest open begin of its row. */
#pragma once

#include "base/map.h"
#include "readers/json_reader_values.h"

struct unpaired_begin {
    struct trace_event event;
    struct buffer label; /* the category, then the name */
    struct arg_list args;
    int64_t children_end_ns;
    bool is_open;
    size_t below; /* 1 + the position of the span around it, or of the next free one; or 0 */
};

/* Zeroed, it has none open. */
struct json_pairs {
    ARRAY(struct unpaired_begin) spans;
    struct map innermost; /* by row, 1 + a position */
    size_t first_free;
    int64_t unmatched_ends;
    int64_t unended;
    int64_t disordered; /* spans that end before one that they hold */
};

static inline uint64_t json_row_key(const struct trace_event *event)
{
    return (uint64_t)event->pid * UINT64_C(0x9e3779b97f4a7c15) + (uint64_t)event->tid;
}

/* All give 0 or a negative errno. */
int json_pairs_begin(struct json_pairs *pairs, const struct trace_event *begin);
int json_pairs_end(struct json_pairs *pairs, const struct trace_event *end,
                   struct event_consumer *consumer);
/* Sends those still open, as unfinished. */
int json_pairs_finish(struct json_pairs *pairs, int64_t end_ns, struct event_consumer *consumer);
void json_pairs_free(struct json_pairs *pairs);
