/* Summaries for people. Each table shows at most `top` rows. */
#pragma once

#include "analysis/duration_text.h"
#include "analysis/job.h"
#include "render/view_text.h"

/* One finished summary: its steps, where the time went, its lines, its operators and its kernels.
 */
void trace_add_table(struct buffer *out, const struct job_trace *trace, size_t top);
/* The same, as one of a job's traces, under its name. */
void job_add_trace(struct buffer *out, const struct job *job, const struct job_trace *trace,
                   size_t top);
/* Only the operators and kernels. */
void summary_add_totals(struct buffer *out, const struct summary *summary, size_t top);
/* For a job that has ranks. */
void job_add_rank_table(struct buffer *out, const struct job *job);
