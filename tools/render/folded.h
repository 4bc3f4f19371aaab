/* Collapsed stacks, which flame-graph tools read. */
#pragma once

#include "analysis/threads.h"

#define FOLDED_EXTENSION ".folded"

/* A line for each stack of each thread: its frames from the outside in, and its microseconds. */
void folded_add(struct buffer *out, const struct threads *threads);
