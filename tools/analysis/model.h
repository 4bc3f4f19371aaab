/* One trace, classified once. Views group its slices, and findings are rules over views. */
#pragma once

#include "analysis/slices.h"

struct collective {
    struct interval time;
    bool is_unfinished;
    const struct text *name;
    const struct text *group; /* or NULL */
    int64_t sequence;         /* or SIDETRACE_UNSET */
};

/* A zeroed one is empty. */
struct model {
    struct threads threads;
    struct xla_activity xla; /* only until model_finish */
    compilation_list compilations;
    struct collective last_collective; /* the oldest that is unfinished, or else the newest */

    /* Set by model_finish. */
    const struct thread *training; /* or NULL */
    bool has_operators;
    struct step_time *whole_trace; /* in place of the steps if none is whole; else NULL */
    slice_list slices;             /* of the whole steps, or of that */
    int64_t phases_ns[PHASES];
    int64_t xla_work_ns; /* within the same steps */
};

/* The keys that model_add reads. */
#define MODEL_ARGS                                                                                \
    SAMPLES_KEY, DISCARDED_KEY, HOLDS_GIL_KEY, "compile_id", "function", "file", "line", "guard", \
        "Process Group Name", "Process Group Description", "Seq", XLA_ARGS

/* Both return 0 or -ENOMEM. The steps must stay where they are; each gets its data_wait_ns. */
int model_add(struct model *model, const struct trace_event *event, enum call_kind kind);
int model_finish(struct model *model, step_list *steps, struct interval extent);
void model_free(struct model *model);

static inline bool model_has_samples(const struct model *model)
{
    return model->threads.source == FRAMES_FROM_SAMPLES && model->training && model->training->root;
}
