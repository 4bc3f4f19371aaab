/* One trace, classified once. Views group its slices, and findings are rules over views. */
#pragma once

#include "analysis/collective_calls.h"
#include "analysis/critical_path.h"
#include "analysis/gpu_time.h"
#include "analysis/memory.h"
#include "analysis/slices.h"

struct collective {
    struct interval time;
    bool is_unfinished;
    const struct text *name;
    const struct text *group; /* or NULL */
    int64_t sequence;         /* or SIDETRACE_UNSET */
};

enum framework { FRAMEWORK_PYTORCH, FRAMEWORK_JAX, FRAMEWORK_TORCH_XLA, FRAMEWORK_OTHER_XLA };

struct model_options {
    unsigned views; /* a bit for each of those that are made only if asked for */
    bool by_shape;
    bool keeps_spans; /* all of them, and beyond model_finish. The model must then not be moved */
    file_patterns mine;
};

/* A zeroed one is empty. */
struct model {
    struct model_options options; /* set by model_init */
    struct span_wishes wishes;
    struct threads threads;
    struct labels labels;
    struct linked_spans linked; /* only until model_finish */
    struct xla_activity xla;    /* likewise */
    compilation_list compilations;
    struct memory memory;
    struct collective last_collective; /* the oldest that is unfinished, or else the newest */

    /* Set by model_finish. */
    const struct thread *training; /* or NULL */
    enum framework framework;      /* PyTorch unless XLA does the work */
    bool has_operators;
    struct step_time *whole_trace; /* in place of the steps if none is whole; else NULL */
    slice_list slices;             /* of the whole steps, or of that */
    int64_t phases_ns[PHASES];
    int64_t xla_work_ns; /* within the same steps */
    struct gpu_time gpu;
    collective_calls collectives;
    path_segments critical_path;
    struct view_table views[VIEWS]; /* those of spans, unfinished */
};

/* Gives the keys that model_add reads, as `event_consumer.wanted_args` takes them. */
const char *const *model_init(struct model *model, struct model_options options);
/* These return 0 or -ENOMEM, and are called in this order. */
int model_add(struct model *model, const struct trace_event *event, enum call_kind kind);
int model_link(struct model *model);
/* The steps must stay where they are; each gets its data_wait_ns. */
int model_finish(struct model *model, step_list *steps, struct interval extent,
                 const struct device_peak *peak);
void model_free(struct model *model);
