/* What a hang's message says of the threads. */
#pragma once

#include "base/buffer.h"

/* Appends sentences: the stepping thread's line, those of the workers and other threads that are in
 * the user's code, and the open spans. Without `workers_prefix`, the path for workers_ask, it
 * leaves the workers out. */
void explain_hang(struct buffer *out, const char *workers_prefix);
