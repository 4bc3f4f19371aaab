/* Tells the job's other ranks on this node of a trigger. */
#pragma once

#include "protocol/protocol.h"

/* Where this process's socket is. Without it, broadcast_start does nothing. Call it once. */
void broadcast_set_directory(const char *directory);
/* On a thread of its own, for which exit waits up to a second. The steps are indices. */
void broadcast_start(const struct trigger *trigger);
/* To the ranks that are in one job with that process; or, if it is dead, in the job of that name.
 * It may block. */
void broadcast_trigger(const struct trigger *trigger, const char *directory, int64_t pid,
                       int64_t rank, const char *job);
