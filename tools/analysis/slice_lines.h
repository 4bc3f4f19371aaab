/* Chooses the line that each slice's time is for. */
#pragma once

#include "analysis/slices.h"

/* `frame_count` is that of the tree that their stacks are in. 0 or -ENOMEM. */
int slices_find_lines(slice_list *slices, size_t frame_count);
