/* Which rank the others waited for. A collective ends at about the same moment on all ranks of its
 * group, so the one that spent the least time in it came last. That needs no common clock. */
#pragma once

#include "analysis/job_trace.h"

/* A rank's time in the collectives of one group during one step. */
struct stay {
    int64_t step;
    uint64_t group;
    size_t rank;
    int64_t time_ns;
    int64_t until_ns;
};

typedef ARRAY(struct stay) stay_list;

/* Adds those of one rank's whole steps. 0 or -ENOMEM. */
int stragglers_add_stays(stay_list *stays, const struct summary *summary, size_t rank);
/* Whether a rank that is so far behind in each step is worth naming. */
bool delay_matters(int64_t delay_ns, int64_t step_ns, bool is_on_device);
/* Sets `compared_steps`, each trace's `lateness` and each step's `lead_ns`, for two traces or more.
 * 0 or -ENOMEM. */
int stragglers_compare(struct job_trace *traces, size_t ranks, size_t *compared_steps);
/* The rank that came last in a step, if it was at least `min_ns` behind the rest of a group. Else
 * NULL. */
const struct job_trace *stragglers_worst(const struct job_trace *traces, size_t ranks, int64_t step,
                                         int64_t min_ns);
