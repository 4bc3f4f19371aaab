/* Chooses a step that every rank has yet to reach, and can still be told of. Pure. */
#pragma once

#include "base/util.h"
#include "sidetrace.h"

/* Whether the ranks must agree on a start, since the request does not fix one. */
bool start_needs_agreement(const struct sidetrace_request *request);

/* The first step at which a rank can start, if it hears of that up to `delay_ns` after it was at
 * `step`. The latest of these over all ranks is the common start. */
int64_t start_step_earliest(const struct sidetrace_request *request, int64_t step, int64_t step_ns,
                            int64_t delay_ns);
/* Whether a rank, for which that step was the first, is too far behind the common start to wait. */
bool start_step_is_out_of_reach(const struct sidetrace_request *request, int64_t common_step,
                                int64_t first_step, int64_t step_ns);
