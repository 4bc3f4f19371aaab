/* Maps ticks to Unix time, by straight lines between a journal's checkpoints.
 *
 * The lines follow the monotonic clock, and the wall clock is read once, at the window's opening.
 * So a wall clock that is stepped changes no duration. A zeroed map is empty. */
#pragma once

#include "base/buffer.h"
#include "journal/format.h"

struct clock_map_point {
    uint64_t ticks;
    int64_t monotonic_ns;
};

struct clock_map {
    ARRAY(struct clock_map_point) points;
    int64_t unix_offset_ns;
    uint64_t opened_ticks;
    uint64_t closed_ticks; /* the last checkpoint's time, if the window was still open */

    /* The line used last, which holds for `length` ticks from `origin`. */
    struct clock_map_point origin;
    uint64_t length;
    double ns_per_tick;
};

/* 0, -ENOMEM or -EBADMSG. */
int clock_map_add(struct clock_map *clock_map, const struct checkpoint *checkpoint);
int64_t clock_map_unix_ns_on_new_line(struct clock_map *clock_map, uint64_t ticks);
int64_t clock_map_from_monotonic(const struct clock_map *clock_map, int64_t monotonic);
void clock_map_free(struct clock_map *clock_map);

/* Between two checkpoints the result lies between theirs, and so needs no bounds. */
static inline int64_t clock_map_unix_ns(struct clock_map *clock_map, uint64_t ticks)
{
    uint64_t since = ticks - clock_map->origin.ticks;
    if (UNLIKELY(since >= clock_map->length))
        return clock_map_unix_ns_on_new_line(clock_map, ticks);
    return clock_map->unix_offset_ns + clock_map->origin.monotonic_ns +
           (int64_t)((double)(int64_t)since * clock_map->ns_per_tick);
}
