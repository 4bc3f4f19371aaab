/* What some steps did that others did not: a slow step and its neighbours, or a rank and the rest.
 */
#pragma once

#include "analysis/views.h"

/* The usual steps. A zeroed one has none. */
struct baseline {
    struct view_table work; /* by cause and line */
    struct map lines;       /* every line of the user's that their stacks pass through */
    size_t steps;
};

/* Adds a trace's whole steps that take at most that long. `slow`, the step to be compared with
 * them, may be NULL. */
void baseline_add(struct baseline *baseline, const struct model *model, int64_t longest_ns,
                  const struct step_time *slow);
void baseline_free(struct baseline *baseline);

struct extra_time {
    enum cause cause;
    const struct frame *frame; /* NULL where the cause has no one line, as a wait for workers */
    int64_t time_ns;           /* in a step; 0 if nothing was found */
};

/* Such as "in Python" or "collecting garbage". NULL for a cause that explains nothing. */
const char *cause_text(enum cause cause, bool has_line, bool has_operators);

/* The largest addition in that step, or with NULL in the mean of `steps` steps. Waiting in
 * collectives is never one, since it only mirrors another rank's. */
struct extra_time baseline_compare(const struct baseline *baseline, const struct model *model,
                                   const struct step_time *step, size_t steps);
