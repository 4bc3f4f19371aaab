/* A trace's spans and its devices' work, tied together. They are too many to keep once the views
 * have been made. */
#pragma once

#include "analysis/device_work.h"
#include "analysis/moments.h"

#define MODULE_PREFIX "nn.Module: "

enum layer {
    LAYER_CALLS,     /* operators, annotations, runtime calls and foreign spans */
    LAYER_MODULES,   /* its links are `enum module_scope` */
    LAYER_SEQUENCES, /* operators with a sequence number: the link is one more, negated if backward
                      */
    LAYER_UNLISTED,  /* plus its kind, for a span that only a table of all spans has */
};

enum module_scope { SCOPE_MODULE, SCOPE_AROUND_NODE, SCOPE_NODE };

/* A zeroed one is empty. */
struct linked_spans {
    struct span_list spans;
    struct device_work work;
    bool has_runtime_calls;

    /* The model's. */
    struct labels *labels;
    const struct threads *threads;
    const struct thread *training; /* or NULL */

    struct moments *moments;
    step_list steps;      /* a copy, in the order of time */
    interval_set windows; /* the whole steps; empty if there are none */
};

static inline const struct label *linked_label(const struct linked_spans *linked, uint32_t span)
{
    return label_of_span(linked->labels, &linked->spans, span);
}

static inline const struct label *work_label(const struct linked_spans *linked,
                                             const struct work *work)
{
    return &linked->labels->all.items[work->label];
}

/* Which spans are kept, beyond those that give self times and explain a device's gaps. */
struct span_wishes {
    bool calls; /* also where the reader knows their self times, and there is no device */
    bool modules;
    bool all;
};

/* Whether linked_spans_add has any use for the event. */
bool linked_spans_want(const struct trace_event *event, enum call_kind kind,
                       struct span_wishes wishes);
/* Counts the event for the label at that position, and keeps it if it is needed. 0 or -ENOMEM. */
int linked_spans_add(struct linked_spans *linked, const struct trace_event *event,
                     enum call_kind kind, uint32_t position, struct span_wishes wishes);
/* Nests the spans, which settles the labels' self times, and ties the work to them. 0 or -ENOMEM.
 */
int linked_spans_link(struct linked_spans *linked);
/* Leaves it empty. */
void linked_spans_free(struct linked_spans *linked);

/* The phase of what a thread does at that time. */
enum phase linked_phase_at(struct linked_spans *linked, const struct span_row *row,
                           int64_t time_ns);
