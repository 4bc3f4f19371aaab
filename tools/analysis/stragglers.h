/* Which rank the others waited for. A collective ends at about the same moment on all ranks, so the
 * one that spent the least time in it came last. That needs no common clock. */
#pragma once

#include "analysis/job_trace.h"

/* Sets `compared_steps` and each trace's `lateness`, for two traces or more. 0 or -ENOMEM. */
int stragglers_compare(struct job_trace *traces, size_t ranks, size_t *compared_steps);
/* The rank that came last in a step, if it was at least `min_ns` behind all others. Else NULL. */
const struct job_trace *stragglers_worst(const struct job_trace *traces, size_t ranks, int64_t step,
                                         int64_t min_ns);
