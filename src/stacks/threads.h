/* What the kernel and Python know of this process's threads, apart from their stacks. */
#pragma once

#include "stacks/layout.h"

/* -1 once the thread has ended. */
int64_t thread_cpu_ns(int tid);
/* THREAD_RUNS stands for THREAD_AWAITS_CPU too. False where /proc does not tell. */
bool thread_read_state(const struct python_layout *layout, int tid, enum thread_state *state);

struct thread_name {
    char text[64];
};

/* Python's name for it, or else the system's. */
struct thread_name thread_name_of(int tid);
