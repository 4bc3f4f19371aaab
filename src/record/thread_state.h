/* What a sampled thread is doing. The numbers are part of the journal's format. */
#pragma once

#include <stdbool.h>

enum thread_state {
    THREAD_RUNS,
    THREAD_AWAITS_CPU,
    THREAD_AWAITS_GIL,
    /* Blocked. */
    THREAD_BLOCKED, /* in none of the following */
    THREAD_SLEEPS,
    THREAD_AWAITS_LOCK,
    THREAD_AWAITS_FILE,
    THREAD_AWAITS_SOCKET,
    THREAD_AWAITS_PROCESS,
    THREAD_STATES,
};

static inline bool thread_state_is_blocked(enum thread_state state)
{
    return state >= THREAD_BLOCKED;
}
