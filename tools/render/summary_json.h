/* A trace's summary as one line of JSON. */
#pragma once

#include "analysis/job.h"

/* With at most `top` operators and as many kernels, and the findings that are about this trace. */
void summary_add_json(struct buffer *out, const struct job *job, const struct job_trace *trace,
                      size_t top);
