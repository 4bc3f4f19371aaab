/* One thing about a job that is worth saying in words, and what every rule needs to say it. */
#pragma once

#include "analysis/duration_text.h"
#include "analysis/job.h"
#include "analysis/views.h"

enum finding_kind {
    FINDING_HANG,
    FINDING_COLLECTIVE_MISMATCH,
    FINDING_SLOW_RANK,
    FINDING_PYTHON_TIME,
    FINDING_WAITING,
    FINDING_DATA_WAIT,
    FINDING_GIL,
    FINDING_GARBAGE_COLLECTION,
    FINDING_DESCHEDULED,
    FINDING_RECOMPILATION,
    FINDING_OUTSIDE_MODEL,
    FINDING_TENSOR_CREATION,
    FINDING_EVALUATION,
    FINDING_ANOMALY_DETECTION,
    FINDING_HOST_SYNC,
    FINDING_LAUNCH_BOUND,
    FINDING_GPU_IDLE,
    FINDING_EXPOSED_COMMUNICATION,
    FINDING_MEMORY_COPIES,
    FINDING_ELEMENTWISE_KERNELS,
    FINDING_MEMORY_GROWTH,
    FINDING_OUT_OF_MEMORY,
    FINDING_MEMORY_HELD,
    FINDING_SLOW_STEP,
};

#define MORE_SAMPLES_REMEDY \
    "Capture more steps, on a less busy machine or with a higher sample rate."

struct finding {
    enum finding_kind kind;
    const struct job_trace *trace; /* the one that shows it most */
    int64_t cost_ns;
    double share;            /* the part of the time that it costs, from 0 to 1 */
    struct code_place place; /* to change; it has no file if none is known */
    bool lacks_samples;      /* to name its line, and says so */
    bool has_cause;
    enum cause cause;
    unsigned matter; /* tells findings of one kind apart, where no line does */
    size_t traces;   /* that show it */
    double doubt;    /* the part of its share that may be no loss at all */
    double urgency;  /* in place of a share, of one that costs no time */
    double weight;   /* for the order: the share, less what a finding before it explains */
    char text[1024]; /* sentences with names from the trace, so a renderer must escape them */
};

/* Such as "slow_rank". */
const char *finding_kind_name(enum finding_kind kind);

/* These add to its text. */
void finding_say(struct finding *finding, const char *format, ...) PRINTF_LIKE(2);
/* Cut if it is long. */
void finding_say_name(struct finding *finding, struct text name);
void finding_say_kernel(struct finding *finding, struct text name);
/* "41.0 ms of each step (76%)", from a cost that is summed over the steps and the devices. */
void finding_say_gpu_time(struct finding *finding);
/* "train.py:41 in on_step_end" */
void finding_say_line(struct finding *finding, const struct frame *frame);
/* ", calling json.dumps"; nothing for NULL. */
void finding_say_callee(struct finding *finding, const struct frame *callee);
/* "thread loader" or "worker process 4711" */
void finding_say_thread(struct finding *finding, const struct thread *thread);

/* Whether that thread's line may be named. If not, the finding will say why. `step` is NULL for
 * all. */
bool finding_may_name(struct finding *finding, const struct thread *thread,
                      const struct frame *line, const struct step_time *step);

static inline void finding_set_cost(struct finding *finding, int64_t cost_ns, int64_t of_ns)
{
    finding->cost_ns = cost_ns;
    finding->share = share_of(cost_ns, of_ns);
}

/* 0 or -ENOMEM. */
int finding_keep(struct job *job, const struct finding *finding);
/* The same for a rule that is asked of each trace. One finding stands for all the traces that show
 * it at one place, with the figures of the one that shows it most. */
int finding_merge(struct job *job, const struct finding *finding);
