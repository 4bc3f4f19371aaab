/* Tells which rank holds a job back, where the evidence is clear. */
#pragma once

#include "cli/top_ranks.h"

struct slowest {
    const struct watched_rank *rank; /* or NULL */
    bool is_awaited;                 /* the others wait for it; else its steps are longer */
};

struct slowest find_slowest(const struct watched_job *job);

/* Its present step has lasted far longer than the recent ones. */
bool rank_is_stalled(const struct watched_rank *rank);
/* Negative if it is not known, and 0 while it is stalled. */
double steps_per_second(const struct watched_rank *rank);
