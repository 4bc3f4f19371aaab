/* The snapshot that PyTorch's memory_viz reads. */
#pragma once

#include "analysis/memory.h"

#define PICKLE_EXTENSION ".pickle"

/* `memory` is finished, and has kept its changes. */
void memory_add_pickle(struct buffer *out, const struct memory *memory);
