/* Maps ticks to Unix time, by straight lines between a journal's checkpoints.
 *
 * The lines follow the monotonic clock, and the wall clock is read once, at the window's opening.
 * So a wall clock that is stepped changes no duration. A zeroed timeline is empty. */
#pragma once

#include "base/buffer.h"
#include "journal/format.h"

struct timeline_point {
    uint64_t ticks;
    int64_t monotonic_ns;
};

struct timeline {
    ARRAY(struct timeline_point) points;
    int64_t unix_offset_ns;
    uint64_t opened_ticks;
    uint64_t closed_ticks; /* the last checkpoint's time, if the window was still open */

    /* The line used last, which holds for `length` ticks from `origin`. */
    struct timeline_point origin;
    uint64_t length;
    double ns_per_tick;
};

/* 0, -ENOMEM or -EBADMSG. */
int timeline_add(struct timeline *timeline, const struct checkpoint *checkpoint);
int64_t timeline_unix_ns(struct timeline *timeline, uint64_t ticks);
int64_t timeline_from_monotonic(const struct timeline *timeline, int64_t monotonic);
void timeline_free(struct timeline *timeline);
