/* Groupings of a model's time. */
#pragma once

#include "analysis/model.h"

/* A part of the training thread's time. A zeroed one is all of it. */
struct selection {
    bool has_cause;
    enum cause cause; /* CAUSE_CPU stands for every wait for one, also within another cause */
    const struct step_time *step; /* only this one */
    uint64_t line_key;            /* only stacks that pass through this line */
    unsigned overheads;           /* a bit for each; only those, unless it is 0 */
};

static inline struct selection selection_of(enum cause cause)
{
    return (struct selection){true, .cause = cause};
}

bool selection_has(const struct selection *selection, const struct slice *slice);
int64_t selection_time_ns(const struct selection *selection, const struct model *model);

/* Adds the lines of a thread's runs within those times. `keeps` may be NULL, for all. */
void view_add_runs(struct view_table *table, const struct thread *thread, const interval_set *times,
                   bool (*keeps)(const struct stack_run *run));
/* Adds a model's time. The selection counts only for the views of slices. */
void view_add(struct view_table *table, enum view view, const struct model *model,
              const struct selection *selection);
/* Makes it that view, with the largest rows first; phases stay in their order. No more is added. */
void view_finish(struct view_table *table, enum view view);

/* All of one model's time, finished. */
struct view_table view_of(const struct model *model, enum view view);
/* Finishes a table of lines and frees it. Without rows, the result has no frame. */
struct view_row view_take_top(struct view_table *table);

/* The state that a row was in for longest. */
enum thread_state view_row_state(const struct view_row *row);
