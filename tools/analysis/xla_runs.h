/* The steps of a loop that runs ahead of XLA, whose own clock says only how fast it queues them. */
#pragma once

#include "analysis/call.h"
#include "analysis/steps.h"

struct xla_run {
    struct interval time;
    const struct text *module;
};

/* A zeroed one is empty. */
struct xla_runs {
    ARRAY(struct xla_run) all;
    struct map positions; /* from a run's id to a position plus one */
};

/* Of an HLO operation. 0 or -ENOMEM. */
int xla_runs_add(struct xla_runs *runs, struct string_table *strings,
                 const struct trace_event *event);
/* If the loop ran ahead, ends each whole step with a run of the module that takes longest, and
 * returns true. The steps must be in the order of time. No run may be added afterwards. */
bool xla_runs_time_steps(struct xla_runs *runs, step_list *steps);
void xla_runs_free(struct xla_runs *runs);
