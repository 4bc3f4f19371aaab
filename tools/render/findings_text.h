/* The first lines of a summary: the step's phases, and what is wrong. */
#pragma once

#include "analysis/job.h"

/* "Step: 95 ms. data 2%, forward 9%, ..."; nothing for an empty trace. `who` may be empty. */
void summary_add_phase_line(struct buffer *out, const struct summary *summary, const char *who);
/* A line, if the trace has too few for its table of lines to be trusted. */
void warn_of_scarce_samples(struct buffer *out, const struct summary *summary);
/* The trace that the first finding is about, or else the first. */
const struct job_trace *job_leading_trace(const struct job *job);
/* That trace's phases and trigger, the findings, and after a hang where everyone is.
 * `slow_step_ns` is the 90th percentile of the job's steps before the capture if that is slow, or
 * 0. */
void job_add_headlines(struct buffer *out, const struct job *job, int64_t slow_step_ns);
