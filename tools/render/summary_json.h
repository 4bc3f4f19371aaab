/* Summaries for programs. */
#pragma once

#include "analysis/job.h"
#include "analysis/views.h"

/* One line, with at most `top` operators, kernels and rows of the view, which is VIEWS for none. */
void summary_add_json(struct buffer *out, const struct job *job, const struct job_trace *trace,
                      enum view view, size_t top);
