/* The analysis of a job: its traces, read in parallel, and what they say side by side. */
#pragma once

#include "analysis/summary.h"
#include "base/error.h"

/* A rank's row in the comparison. Times are means over the steps that were compared. */
struct rank_lateness {
    int64_t communication_ns;
    int64_t waited_ns;     /* in collectives, beyond what the rank that came last spent there */
    int64_t late_ns;       /* behind the median of the other ranks */
    size_t last_steps;     /* in how many it came last */
    int64_t usual_late_ns; /* what it was late by, at least, in three steps of four */
};

struct job_trace {
    const char *path; /* the caller's */
    struct error error;
    struct trace_info info;
    struct summary summary; /* finished */
    struct rank_lateness lateness;
};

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
    ARRAY(struct job_trace) failures; /* only the path and the fault are set */
    bool has_ranks;                   /* there are several traces, and no two are of one rank */
    size_t compared_steps;            /* whole, and with collectives, on every rank */
    ARRAY(struct finding) findings;   /* slow ranks first */
};

/* 0 or -ENOMEM; a trace that cannot be read is listed in `failures`. Free the job either way. */
int job_analyse(struct job *job, char *const *paths, size_t count, bool by_shape);
void job_free(struct job *job);

/* Such as "slow_rank". */
const char *finding_kind_name(enum finding_kind kind);
