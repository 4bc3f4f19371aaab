/* Gives each moment of the training thread one phase, one cause and one stack. */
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
    PHASE_XLA,        /* it works, or the thread calls it or waits for it */
    PHASE_CHECKPOINT, /* a framework's own; of these three, the first that applies counts */
    PHASE_EVALUATION,
    PHASE_CALLBACKS,
    PHASE_PYTHON,
    PHASE_OTHER,
    PHASES
};

static inline bool phase_is_frameworks(enum phase phase)
{
    return phase >= PHASE_CHECKPOINT && phase <= PHASE_CALLBACKS;
}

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
    CAUSES
};

/* Work in operators that training may not need. It includes their waits for a CPU. */
enum overhead {
    OVERHEAD_NONE,
    OVERHEAD_OUTSIDE_MODEL, /* in no module or optimizer, and before or after autograd's graph */
    OVERHEAD_CONCAT,        /* in no module or optimizer */
    OVERHEAD_FILL,          /* in a forward pass */
    OVERHEAD_EVALUATION,    /* a forward pass over a batch that is not trained on */
    OVERHEAD_TRACEBACK,     /* anomaly detection's */
    OVERHEAD_NAN_CHECK,     /* in a backward pass; anomaly detection's only if that is on */
};

/* What holds from some time on. */
struct thread_moment {
    int64_t until_ns;
    const struct frame *stack; /* NULL where there is none */
    uint8_t phase;
    uint8_t cause;
    uint8_t state;
    uint8_t overhead;
    bool is_python;            /* with a stack, and neither in an operator nor just calling one */
    bool is_between_operators; /* in a gap that is too short to be more than their calls */
    bool is_in_graph; /* from an operator that gets a gradient to the end of its backward node */
};

struct moments;

const char *phase_name(enum phase phase);
/* NULL without memory. `training` may be NULL, and the steps are in the order of time. All the
 * arguments must outlive the result. */
struct moments *moments_new(const struct threads *threads, const struct thread *training,
                            const struct xla_activity *xla, const step_list *steps);
/* It ends no later than `time`. Times that rise from call to call are fastest. */
struct thread_moment moments_at(struct moments *moments, struct interval time);
void moments_free(struct moments *moments);
