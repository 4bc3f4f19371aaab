/* One trace's steps, operators, kernels and waits, from the event stream. */
#pragma once

#include "analysis/call_tree.h"
#include "analysis/model.h"
#include "analysis/totals.h"
#include "analysis/xla_runs.h"

/* Without `links_calls`, the model is built. Spans are listed with their time on the host, and the
 * GPU's work apart from them. */
struct summary_options {
    bool by_shape;
    /* Builds a call tree, which gives the rows and figures of torch.profiler's key_averages. */
    bool links_calls;

    /* These need the tree. */
    size_t stack_depth; /* also groups by this many frames */
    bool lists_steps;
    bool lists_python;
};

struct device {
    const struct text *name;
    int64_t memory; /* in bytes, or 0 */
};

struct summary {
    struct event_consumer sink;     /* first, so that the consumer is the summary */
    struct summary_options options; /* the caller's to set before the first event */
    struct total_list operators;
    struct total_list kernels; /* with copies and fills; `time_ns` is their time on the device */
    struct total_list modules; /* XLA's; `calls` counts operations. Set by summary_finish. */
    step_list steps;
    ARRAY(struct device) devices;
    struct string_table strings;
    struct model model; /* empty with `links_calls` */

    /* Held only until summary_finish. */
    struct call_tree tree;
    struct xla_runs xla_runs;

    /* Set by summary_finish. */
    int64_t self_ns;   /* of all operators but XLA's */
    int64_t hlo_ns;    /* of XLA's */
    int64_t kernel_ns; /* of all kernels, so that work on two streams at once counts twice */
    bool infers_steps; /* none was marked, so an optimizer's calls bound them */
    bool runs_ahead;   /* of XLA, whose runs then bound the steps */
    struct step_spread spread;
    struct interval extent;   /* from the start of the first span to the end of the last */
    int64_t measured_ns;      /* the whole steps together, or the extent if there are none */
    int64_t data_wait_ns;     /* within that */
    int64_t communication_ns; /* likewise */
};

/* Leaves the options zero. */
void summary_init(struct summary *summary);
/* The same, for the tables and findings of a job. */
void summary_init_for_job(struct summary *summary, struct model_options options);
/* Goes between traces that are summed up together. 0 or -ENOMEM. */
int summary_end_trace(struct summary *summary);
/* Orders operators and kernels by self time, and steps by number. No event may follow. 0 or
 * -ENOMEM. */
int summary_finish(struct summary *summary);
/* Adds the operators and kernels of a finished summary to one that gets no events. 0 or -ENOMEM. */
int summary_absorb_totals(struct summary *sum, const struct summary *more);
void summary_free(struct summary *summary);
