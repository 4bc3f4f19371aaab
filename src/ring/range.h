/* Finds the stretch of the ring that a look back asks for. */
#pragma once

#include "model/outcome.h"
#include "ring/ring.h"

/* With neither a time nor steps, all that the ring holds. */
struct look {
    struct clock_pair now;
    int64_t last_ns;
    int64_t last_steps;
    int64_t
        last_index; /* of the newest of those steps, or SIDETRACE_UNSET for the last whole one */
};

enum shortfall { SHORT_OF_NOTHING, SHORT_OF_RING, SHORT_OF_STEPS };

struct range {
    uint64_t from_ticks;
    uint64_t until_ticks;
    int64_t reach_ns; /* how far back the ring has lost nothing */
    enum shortfall shortfall;
    uint64_t gap_ticks; /* how much of it lies in gaps */
    bool lacks_workers;
    struct clock_pair now;
    double ns_per_tick;
};

struct range range_find(const struct ring *ring, const chunk_list *chunks, const struct look *look);

/* What it lacks. Workers that it lacks become a source of the report. */
void range_add_facts(const struct range *range, struct report_facts *facts,
                     struct sidetrace_report *report);

static inline int64_t range_ns_of(const struct range *range, uint64_t ticks)
{
    return range->now.monotonic_ns +
           (int64_t)((double)(int64_t)(ticks - range->now.ticks) * range->ns_per_tick);
}
