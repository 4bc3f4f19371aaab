/* Mutexes, and the one order in which a thread may take them. Debug builds assert it.
 *
 * The library takes none of its locks before a fork, so a fork never waits for one. Instead each
 * owner's fork hook gives the child a new lock, and starts the state that it guards afresh. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "sidetrace.h"

/* Outermost first. A thread that holds a lock may take only those after it. */
enum lock_order {
    LOCK_CUDA_PROFILER, /* held until a capture records, but never with the GIL */
    /* The Python extension's. They are held through a build, a dlopen and a fork. */
    LOCK_ADDON_BUILD,
    LOCK_ADDON_OPEN,
    LOCK_OBSERVER_SWITCH,
    LOCK_OBSERVER_MEMORY,
    /* Held while something is turned on, which may open files and start threads. */
    LOCK_LISTEN,
    LOCK_SERVER,
    LOCK_DYNOLOG,
    LOCK_CHILD,
    LOCK_FLIGHT,
    LOCK_RING, /* held while the ring is copied */
    LOCK_SEGMENTS,
    /* Held across calls into a GPU's vendor, whose own locks come between these. */
    LOCK_GPU_SWITCH,
    LOCK_GPU_WORK,
    LOCK_SAMPLER, /* held through a round of samples */

    /* libc's own, which dlopen and the start of a thread take. The GIL also comes before it. */
    LOCK_DYNAMIC_LOADER,

    /* The rest are never held across I/O, a source's call or a callback. */
    LOCK_MEMBERSHIP,
    LOCK_PLUGINS,
    LOCK_CAPTURES,
    LOCK_SINK,
    LOCK_GPU_BUFFERS,
    LOCK_WINDOW,
    LOCK_ROLE,
    LOCK_LEAF, /* no other is taken under one of these */
};

struct lock {
    pthread_mutex_t mutex;
    enum lock_order order;
};

#define LOCK_INIT(order) {PTHREAD_MUTEX_INITIALIZER, order}

/* Exported under private names, so that the extension shares each thread's set of held locks. */
SIDETRACE_API struct lock *lock_take(struct lock *lock) __asm__("sidetrace_private_lock_take");
SIDETRACE_API void lock_give(struct lock *lock) __asm__("sidetrace_private_lock_give");
/* For a lock that someone else's code is about to take. */
SIDETRACE_API void lock_check_order(enum lock_order order) __asm__("sidetrace_private_lock_check");

/* In a function that takes no lock itself, this means that a signal handler has interrupted one. */
bool lock_is_held(void);
/* For such a handler: raises the signal again once the thread holds no lock. */
void lock_defer_signal(int number);
/* Calls it now or, in place of any earlier one, once the thread holds no lock. */
void lock_defer_call(void (*function)(void));

/* In the child of a fork. */
static inline void lock_reset(struct lock *lock)
{
    pthread_mutex_init(&lock->mutex, NULL);
}

static inline void lock_give_held(struct lock *const *lock)
{
    lock_give(*lock);
}

/* Holds the lock until the enclosing block is left. */
#define HOLD(which) \
    __attribute__((cleanup(lock_give_held), unused)) struct lock *const held_lock = lock_take(which)
