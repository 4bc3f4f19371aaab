/* Follows each block from its allocation to its free. */
#pragma once

#include "analysis/memory_events.h"

/* Sorts the changes by time, pairs them, and sets their kinds and the owners' growth. `step_ends`
 * rise. 0 or -ENOMEM. */
int memory_follow_lives(struct memory *memory, const int64_t *step_ends, size_t steps);
/* In bytes a step; 0 unless it grows in several steps, to the end. Sorts the series. */
int64_t resident_growth(memory_series *series);
