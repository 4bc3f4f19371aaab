/* Which rank the others waited for. A collective ends at about the same moment on all ranks of its
 * group, so the one that spent the least time in it came last. That needs no common clock. */
#pragma once

#include "analysis/job_trace.h"

/* Sets `compared_steps`, each trace's `lateness` and each step's `lead_ns`, for two traces or more.
 * 0 or -ENOMEM. */
int stragglers_compare(struct job_trace *traces, size_t ranks, size_t *compared_steps);
/* The rank that came last in a step, if it was at least `min_ns` behind the rest of a group. Else
 * NULL. */
const struct job_trace *stragglers_worst(const struct job_trace *traces, size_t ranks, int64_t step,
                                         int64_t min_ns);
