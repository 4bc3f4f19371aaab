/* The lines whose time outside operators differs between two jobs. The code may have been edited in
 * between, so a line's number says little. */
#pragma once

#include "analysis/job.h"

enum side { BEFORE, AFTER, SIDES };

/* Its frames are the jobs'. */
struct line_change {
    enum cause cause;
    const struct frame *lines[SIDES]; /* NULL on a side without it, or if the cause has no line */
    const struct frame *callee;       /* or NULL */
    int64_t time_ns[SIDES];           /* in a step, or in a trace that has none */
};

typedef ARRAY(struct line_change) line_changes;

/* Adds those of at least `min_ns`, in no order. There are none unless both jobs were recorded
 * alike. 0 or -ENOMEM. */
int line_changes_find(line_changes *changes, const struct job jobs[SIDES], int64_t min_ns);

/* The side on which it takes longer. */
static inline enum side line_change_side(const struct line_change *change)
{
    return change->time_ns[BEFORE] > change->time_ns[AFTER] ? BEFORE : AFTER;
}
