/* Summaries for people. Each table shows at most `top` rows. */
#pragma once

#include "analysis/duration_text.h"
#include "analysis/job.h"

/* One finished summary: its steps, where the time went, its operators and its kernels. */
void summary_add_table(struct buffer *out, const struct summary *summary, size_t top);
/* Only the operators and kernels. */
void summary_add_totals(struct buffer *out, const struct summary *summary, size_t top);
/* For a job that has ranks. */
void job_add_rank_table(struct buffer *out, const struct job *job);
void job_add_findings(struct buffer *out, const struct job *job);

/* Safe for a terminal, and cut if it is long. */
void table_add_name(struct buffer *out, struct text name);
