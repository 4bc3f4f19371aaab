/* One trace of a job, with its analysis. */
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
