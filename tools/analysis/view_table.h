/* The rows of a view. Those of several traces are joined by their keys. */
#pragma once

#include "analysis/moments.h"

enum view {
    /* Of the training thread's slices. */
    VIEW_PHASE,
    VIEW_LINE,
    VIEW_FUNCTION,
    /* Of the spans, which are not kept. So a model has these only if they were asked for. */
    VIEW_OPERATOR,
    VIEW_MODULE,
    VIEW_CRITICAL_PATH,
    /* Of the spans too, but the findings need them. */
    VIEW_COLLECTIVE,
    VIEW_GAP,
    VIEW_IDLE,
    VIEW_MEMORY, /* of the allocations */
    VIEWS
};

#define VIEW_NAMES \
    "phase, line, function, operator, module, idle, gap, collective, critical-path or memory"

/* Sums beside a row's time. Each view has a few of them. */
enum figure {
    FIGURE_CALLS,
    FIGURE_SELF_NS,
    FIGURE_TOTAL_NS,
    FIGURE_DEVICE_NS,       /* of the work that it launched itself */
    FIGURE_TOTAL_DEVICE_NS, /* and what is inside it */
    FIGURE_BACKWARD_NS,     /* the part of that in the backward pass */
    FIGURE_FLOPS,
    FIGURE_BYTES,
    FIGURE_RATED_NS,      /* the time that those took */
    FIGURE_PEAK_FLOPS_NS, /* and would take at the device's peak */
    FIGURE_PEAK_BYTES_NS,
    FIGURE_SKEW_NS,
    FIGURE_MATCHED,    /* the calls whose skew is known */
    FIGURE_SITE_NS,    /* of an idle cause: its time at the row's operator and line */
    FIGURE_BLOCKED_NS, /* while the host waited for the device */
    FIGURE_GROWTH,     /* in bytes a step */
    FIGURES
};

/* Texts beside a row's name. */
enum detail {
    DETAIL_KIND,
    DETAIL_OPERATOR,
    DETAIL_CALL,
    DETAIL_COPY,
    DETAILS,
    /* Other views use the same places. */
    DETAIL_SHAPES = DETAIL_OPERATOR,
    DETAIL_PARENT = DETAIL_OPERATOR,
    DETAIL_GROUP = DETAIL_OPERATOR,
    DETAIL_DESCRIPTION = DETAIL_CALL,
    DETAIL_RANKS = DETAIL_COPY,
    DETAIL_MODULE = DETAIL_CALL,
    DETAIL_PHASE = DETAIL_COPY,
};

struct view_row {
    uint64_t key;
    enum phase phase;          /* of a phase's row */
    enum cause cause;          /* of a cause's */
    const struct frame *frame; /* of any other; of a function, its line that takes longest */
    const struct frame *stack; /* the one that added most at once */
    int64_t stack_ns;
    int64_t time_ns;     /* which orders the rows */
    int64_t pieces;      /* the slices or runs that it adds up */
    int64_t python_ns;   /* outside any operator, running or waiting */
    int64_t xla_ns;      /* blocked on XLA */
    int64_t autograd_ns; /* blocked on autograd's thread */
    int64_t states_ns[THREAD_STATES];
    bool lacks_operators; /* its trace does, so that `python_ns` is not known */

    /* Of the views of spans. The texts are a model's. */
    struct text name;
    struct text details[DETAILS];
    int64_t group_size;    /* of a collective */
    int64_t message_bytes; /* of each of its calls */
    int64_t figures[FIGURES];
};

/* A zeroed one is empty. */
struct view_table {
    ARRAY(struct view_row) rows;
    struct map positions; /* from a key to a position plus one */
    int64_t total_ns;     /* also of what has no row */
    bool has_failed;      /* for lack of memory */
};

/* VIEWS if there is none. */
enum view view_named(const char *name);

/* Adds to the row with that key, which it makes for the frame if there is none. NULL without
 * memory. */
struct view_row *view_add_time(struct view_table *table, uint64_t key, const struct frame *frame,
                               int64_t time_ns);
/* Adds another table's row to the one with that key. A new one takes its texts. */
struct view_row *view_absorb(struct view_table *table, uint64_t key, const struct view_row *more);
/* Longest first. No row may be added afterwards. */
void view_sort(struct view_table *table);
void view_free(struct view_table *table);
