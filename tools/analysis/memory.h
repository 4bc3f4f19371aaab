/* Who holds each device's memory: at the peak of a capture, or at the moment of a snapshot. */
#pragma once

#include "analysis/memory_events.h"
#include "analysis/steps.h"
#include "analysis/view_table.h"

/* Fills VIEW_MEMORY. A row's name is its device's, and its time is its bytes at the peak. 0 or
 * -ENOMEM. */
int memory_finish(struct memory *memory, struct threads *threads, const step_list *steps,
                  struct view_table *view);

/* The rows of one device, joined by kind and line, largest first. Each keeps the module, operator
 * and phase that most of it has. */
struct view_table memory_lines(const struct view_table *view, const struct memory_device *device);
/* The rows of the view that make up one of those. */
struct view_table memory_parts(const struct view_table *view, const struct view_row *line);

/* The others held memory only at other times. */
static inline bool memory_row_counts(const struct view_row *row)
{
    return row->time_ns > 0 || row->figures[FIGURE_GROWTH] > 0;
}
