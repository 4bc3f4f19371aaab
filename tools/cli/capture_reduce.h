/* `capture --reduce`: compares the ranks' summaries, and chooses the traces to fetch. */
#pragma once

#include "analysis/reduction.h"
#include "client/coordinator.h"

#define REDUCE_HELP                                                                               \
    "  --reduce              with --hosts: each node sums up its ranks, and only the traces of\n" \
    "                        up to 4 that stand out and of a typical one are fetched\n"

/* A zeroed one may be freed. */
struct reduced_capture {
    struct coordinator *coordinator;
    struct trace_observer observer;
    struct model_options options;
    struct job_trace **traces; /* for each target; NULL unless its trace came */
    struct reduction reduction;
    size_t typical; /* a target, or SIZE_MAX */
    int err;        /* of the comparison */
};

/* Before coordinator_run. 0 or -ENOMEM. */
int reduced_capture_init(struct reduced_capture *capture, struct coordinator *coordinator,
                         struct model_options options);
/* After it. Moves the traces that came to an empty job, and compares them. 0 or -ENOMEM. */
int reduced_capture_finish(struct reduced_capture *capture, struct job *job);
void reduced_capture_print(const struct reduced_capture *capture);
/* The target's report, with what its summary says. */
void reduced_capture_print_json(const struct reduced_capture *capture, size_t target);
void reduced_capture_free(struct reduced_capture *capture);
