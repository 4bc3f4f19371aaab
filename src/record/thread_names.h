/* Names for threads' rows, which take the place of the names that the system has. No locks. */
#pragma once

#include "base/util.h"

#define THREAD_NAME_MAX_LENGTH 64

/* Any thread may name any other. The title stays with the id, also after its thread has exited,
 * since that thread's records may not have been drained yet. */
void thread_names_set(uint64_t tid, struct text title);
/* Empty if it has none. */
struct text thread_names_get(int32_t tid);
