/* The training thread's moments, added up by step. */
#pragma once

#include "analysis/moments.h"

/* All the moments of a step that agree in the rest. */
struct slice {
    const struct step_time *step;
    const struct frame *stack; /* NULL where there is none */
    /* Of CAUSE_PYTHON, CAUSE_WAIT and any overhead: the line that the time is for. That is the
     * user's, unless that only enters a framework, which runs the model too; then it is one in
     * there. An evaluation's is its call of the model. */
    const struct frame *line;
    uint8_t phase;
    uint8_t cause;
    uint8_t state;
    uint8_t overhead;
    bool is_python; /* with a stack, and neither in an operator nor just calling one */
    bool is_in_graph;
    int64_t time_ns;
};

typedef ARRAY(struct slice) slice_list;

/* The slices of each step add up to its duration. 0 or -ENOMEM. */
int slices_cut(slice_list *slices, struct moments *moments, const struct step_time *steps,
               size_t step_count);
