/* Groupings of a model's time. */
#pragma once

#include "analysis/model.h"

enum view { VIEW_PHASE, VIEW_LINE, VIEW_FUNCTION, VIEWS };
#define VIEW_NAMES "phase, line or function"

const char *view_name(enum view view);

struct view_row {
    uint64_t key;
    enum phase phase;          /* of a phase's row */
    enum cause cause;          /* of a cause's */
    const struct frame *frame; /* of any other; of a function, its line that takes longest */
    const struct frame *stack; /* the one that added most at once */
    int64_t stack_ns;
    int64_t time_ns;
    int64_t pieces;    /* the slices or runs that it adds up */
    int64_t python_ns; /* outside any operator, running or waiting */
    int64_t xla_ns;    /* blocked on XLA */
    int64_t states_ns[THREAD_STATES];
};

/* A zeroed one is empty. */
struct view_table {
    ARRAY(struct view_row) rows;
    struct map positions; /* from a key to a position plus one */
    int64_t total_ns;     /* also of what has no row */
    bool has_failed;      /* for lack of memory */
};

/* A part of the training thread's time. A zeroed one is all of it. */
struct selection {
    bool has_cause;
    enum cause cause; /* CAUSE_CPU stands for every wait for one, also within another cause */
    const struct step_time *step; /* only this one */
    uint64_t line_key;            /* only stacks that pass through this line */
};

static inline struct selection selection_of(enum cause cause)
{
    return (struct selection){true, .cause = cause};
}

bool selection_has(const struct selection *selection, const struct slice *slice);
int64_t selection_time_ns(const struct selection *selection, const struct model *model);

/* Adds to the row with that key, which it makes for the frame if there is none. NULL without
 * memory.
 */
struct view_row *view_add_time(struct view_table *table, uint64_t key, const struct frame *frame,
                               int64_t time_ns);
/* Adds the lines of a thread's runs within those times. `keeps` may be NULL, for all. */
void view_add_runs(struct view_table *table, const struct thread *thread, const interval_set *times,
                   bool (*keeps)(const struct stack_run *run));
/* Adds a model's time to a table of phases or of lines. */
void view_add(struct view_table *table, enum view view, const struct model *model,
              const struct selection *selection);
/* Makes it that view, with the largest rows first; phases stay in their order. No more is added. */
void view_finish(struct view_table *table, enum view view);
void view_free(struct view_table *table);

/* All of one model's time, finished. */
struct view_table view_of(const struct model *model, enum view view);
/* Finishes a table of lines and frees it. Without rows, the result has no frame. */
struct view_row view_take_top(struct view_table *table);

/* The state that a row was in for longest. */
enum thread_state view_row_state(const struct view_row *row);
