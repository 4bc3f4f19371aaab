#include "runtime/lock.h"

#include <signal.h>

static _Thread_local volatile sig_atomic_t held;
static _Thread_local volatile sig_atomic_t deferred_signal;

pthread_mutex_t *lock_take(pthread_mutex_t *mutex)
{
    held = held + 1;
    pthread_mutex_lock(mutex);
    return mutex;
}

void lock_give(pthread_mutex_t *mutex)
{
    pthread_mutex_unlock(mutex);
    held = held - 1;
    int number = deferred_signal;
    if (number != 0 && held == 0) {
        deferred_signal = 0;
        raise(number);
    }
}

void lock_defer_signal(int number)
{
    deferred_signal = number;
}

bool lock_is_held(void)
{
    return held > 0;
}
