/* The analysis of a job: its traces, read in parallel, and what they say side by side. */
#pragma once

#include "analysis/job_trace.h"

enum finding_kind {
    FINDING_SLOW_RANK,
    FINDING_DATA_WAIT,
    FINDING_GPU_IDLE,
    FINDING_EXPOSED_COMMUNICATION,
    FINDING_MEMORY_COPIES,
    FINDING_SLOW_STEP,
};

struct finding {
    enum finding_kind kind;
    const struct job_trace *trace; /* the one that shows it most */
    int64_t step;                  /* of a slow step, its number */
    int64_t cost_ns;
    double share;   /* the part of the time that it costs, from 0 to 1 */
    char text[400]; /* plain sentences, with nothing in them from the trace but numbers */
};

struct job {
    ARRAY(struct job_trace) traces;   /* those that were read; by rank if `has_ranks` */
    ARRAY(struct job_trace) failures; /* only the path and the error are set */
    bool has_ranks;                   /* there are several traces, and no two are of one rank */
    size_t compared_steps;            /* whole, and with collectives, on every rank */
    ARRAY(struct finding) findings;   /* empty until findings_draw; slow ranks first */
};

/* 0 or -ENOMEM; a trace that cannot be read is listed in `failures`. Free the job either way. */
int job_analyse(struct job *job, char *const *paths, size_t count, bool by_shape);
void job_free(struct job *job);
