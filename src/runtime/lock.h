/* Mutexes, and a count of those that the calling thread holds.
 *
 * The library takes none of its locks before a fork, so a fork never waits for one. Instead each
 * file's handler gives the child a new lock, and starts the state that it guards afresh. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

pthread_mutex_t *lock_take(pthread_mutex_t *mutex);
void lock_give(pthread_mutex_t *mutex);
/* In a function that takes no lock itself, this means that a signal handler has interrupted one. */
bool lock_is_held(void);
/* For such a handler: raises the signal again once the thread holds no lock. */
void lock_defer_signal(int number);

static inline void lock_give_held(pthread_mutex_t *const *mutex)
{
    lock_give(*mutex);
}

/* Holds the mutex until the enclosing block is left. */
#define HOLD(mutex)                                                                     \
    __attribute__((cleanup(lock_give_held), unused)) pthread_mutex_t *const held_lock = \
        lock_take(mutex)
