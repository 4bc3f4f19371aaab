/* The chain of host and device time that sets each step's length. From a step's end, it goes back
 * to whatever each link waited for last. */
#pragma once

#include "analysis/host.h"
#include "analysis/view_table.h"

/* A time in which the path stays on one row. */
struct path_segment {
    struct interval time;
    int64_t pid;
    int64_t tid;
};

typedef ARRAY(struct path_segment) path_segments;

/* Adds those of the whole steps, so the rows add up to their length. 0 or -ENOMEM. */
int critical_paths_find(struct view_table *view, path_segments *segments, struct host *host,
                        bool has_operators, const struct step_time *steps, size_t step_count);
