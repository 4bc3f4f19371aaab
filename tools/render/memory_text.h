/* Who holds memory, for a terminal. */
#pragma once

#include "analysis/summary.h"

/* A line for each device; nothing if the trace has no allocations. */
void memory_add_peaks(struct buffer *out, const struct summary *summary);
void memory_add_tables(struct buffer *out, const struct summary *summary, size_t top);
/* "activations, train.py:12 in main", of a row of memory_lines. */
void memory_add_owner(struct buffer *out, const struct view_row *line);
