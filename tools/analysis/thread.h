/* What one thread of a trace was doing: its spans by kind, and its Python stack over time. */
#pragma once

#include "analysis/frame_tree.h"
#include "analysis/intervals.h"

enum mark {
    MARK_KERNEL_OPERATOR, /* one with a namespace, such as aten::mm, or a call of a GPU's runtime */
    MARK_OPERATOR,        /* any; it may call Python, as a custom autograd function does */
    MARK_BACKWARD,
    MARK_OPTIMIZER,
    MARK_DATA,
    MARK_COLLECTIVE_CALL,
    MARK_COMMUNICATION, /* a collective that runs on the host, from its start to its end */
    MARK_COMPILE,
    MARK_GC,
    MARK_CHECKPOINT, /* these three are in the order of their phases */
    MARK_EVALUATION,
    MARK_CALLBACKS,
    MARK_FILL,     /* an operator that makes a tensor from no data */
    MARK_TRIANGLE, /* tril or triu */
    MARK_CONCAT,
    MARK_NAN_CHECK, /* one of those that anomaly detection runs on each gradient */
    MARKS
};

/* A time in which a thread's stack and state stayed the same. A blocked thread's run also ends when
 * it wakes. */
struct stack_run {
    struct interval time;
    const struct frame *stack;
    enum thread_state state; /* THREAD_RUNS where it is not known */
    bool holds_gil;
    uint16_t samples; /* as many as fit; 0 where it is not known */
};

struct stack_span {
    struct interval time;
    const struct text *name; /* NULL for a state's */
    int32_t tie_order; /* of spans with equal times, as a cut leaves them, the lower is the outer */
    uint8_t state;
    bool holds_gil;
    uint16_t samples;
};

typedef ARRAY(struct stack_span) stack_spans;

struct sequence_time {
    int64_t sequence; /* autograd's number, which a backward node and its forward operator share */
    int64_t time_ns;
};

typedef ARRAY(struct sequence_time) sequence_times;

struct thread {
    int64_t pid;
    int64_t tid;
    const struct text *title; /* of its row, or NULL */
    int64_t steps_ns;
    interval_set marks[MARKS];
    sequence_times forward_starts;
    sequence_times backward_ends;
    stack_spans spans[2]; /* by frame_source */

    /* Set by threads_finish. */
    bool is_in_child;
    const struct frame *root;     /* NULL without stacks; it has the thread's name */
    ARRAY(struct stack_run) runs; /* in order */
};

/* Turns its spans from that source into runs, below its root. 0 or -ENOMEM. */
int thread_build_runs(struct thread *thread, struct frame_tree *frames, enum frame_source source);
/* The position of its first run that ends after that time. */
size_t thread_run_after(const struct thread *thread, int64_t time_ns);
/* NULL where there is none. */
const struct frame *thread_stack_at(const struct thread *thread, int64_t time_ns);
/* Of the operators with one sequence number it keeps the last, which alone has a backward node.
 * 0 or -ENOMEM. */
int thread_sort_forward_starts(struct thread *thread);
/* Once they are sorted. NULL if no operator has that number. */
const struct sequence_time *thread_forward_start(const struct thread *thread, int64_t sequence);
