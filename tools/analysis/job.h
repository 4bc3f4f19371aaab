/* The analysis of a job: its traces, read in parallel, and what they say side by side. */
#pragma once

#include "analysis/job_trace.h"

struct finding;

struct job {
    ARRAY(struct job_trace) traces;   /* those that were read; by rank if `has_ranks` */
    ARRAY(struct job_trace) failures; /* only the path and the error are set */
    bool has_ranks;                   /* there are several traces, and no two are of one rank */
    size_t compared_steps;            /* whole, and with collectives, on every rank */
    ARRAY(struct finding) findings;   /* empty until findings_draw; the gravest first */
};

/* 0 or -ENOMEM; a trace that cannot be read is listed in `failures`. Free the job either way. */
int job_analyse(struct job *job, char *const *paths, size_t count, struct model_options options);
/* The second half of that, for traces that the caller has read and finished. */
int job_compare(struct job *job);
/* The one with the highest peak of memory, among those of that rank unless it is SIDETRACE_UNSET.
 * NULL if there is none. */
const struct job_trace *job_fullest_trace(const struct job *job, int64_t rank);
/* Whether it is a file from `merge` with several ranks, of which only one has been analysed. */
bool trace_is_merged(const struct job_trace *trace);
void job_free(struct job *job);
