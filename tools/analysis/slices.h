/* Divides the training thread's time, so that each moment has one phase, one cause and one stack.
 */
#pragma once

#include "analysis/steps.h"
#include "analysis/threads.h"
#include "analysis/xla.h"

enum phase {
    PHASE_DATA,
    PHASE_FORWARD,
    PHASE_BACKWARD,
    PHASE_OPTIMIZER,
    PHASE_COLLECTIVE,
    PHASE_COMPILE,
    PHASE_XLA, /* it works, or the thread calls it or waits for it */
    PHASE_PYTHON,
    PHASE_OTHER,
    PHASES
};

/* Why a moment took the thread's time, in any phase. */
enum cause {
    CAUSE_OPERATORS, /* with the short stretches of Python that call them */
    CAUSE_PYTHON,
    CAUSE_WAIT,
    CAUSE_DATA,
    CAUSE_GIL,
    CAUSE_GC,
    CAUSE_CPU,
    CAUSE_COMPILE,
    CAUSE_SYNC, /* a wait for a result that XLA is computing */
    CAUSE_COLLECTIVE,
    CAUSE_UNKNOWN,
};

/* All the moments of a step that agree in the rest. */
struct slice {
    const struct step_time *step;
    const struct frame *stack; /* NULL where there is none */
    /* Of CAUSE_PYTHON and CAUSE_WAIT: the line that the time is for. That is the user's, unless
     * that only enters a framework, which runs the model too; then it is one in there. */
    const struct frame *line;
    uint8_t phase;
    uint8_t cause;
    uint8_t state;
    bool is_python; /* with a stack, and neither in an operator nor just calling one */
    int64_t time_ns;
};

typedef ARRAY(struct slice) slice_list;

const char *phase_name(enum phase phase);
/* The slices of each step add up to its duration. `training` may be NULL. 0 or -ENOMEM. */
int slices_cut(slice_list *slices, const struct threads *threads, const struct thread *training,
               const struct xla_activity *xla, const struct step_time *steps, size_t step_count);
