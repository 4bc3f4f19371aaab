/* Finds the stretch of the ring that a look back asks for. */
#pragma once

#include "ring/ring.h"

/* With neither a time nor steps, all that the ring holds. */
struct look {
    struct clock_pair now;
    int64_t last_ns;
    int64_t last_steps;
    int64_t last_step; /* the newest of those steps, or SIDETRACE_UNSET for the last whole one */
};

enum shortfall { SHORT_OF_NOTHING, SHORT_OF_RING, SHORT_OF_STEPS };

struct range {
    uint64_t from_ticks;
    uint64_t until_ticks;
    int64_t reach_ns; /* how far back the ring has lost nothing */
    enum shortfall shortfall;
    struct clock_pair now;
    double ns_per_tick;
};

struct range range_find(const struct ring *ring, const chunk_list *chunks, const struct look *look);

static inline int64_t range_ns_of(const struct range *range, uint64_t ticks)
{
    return range->now.monotonic_ns +
           (int64_t)((double)(int64_t)(ticks - range->now.ticks) * range->ns_per_tick);
}
