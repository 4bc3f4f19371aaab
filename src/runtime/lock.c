#include "runtime/lock.h"

#include <assert.h>
#include <signal.h>

static _Thread_local struct {
    volatile sig_atomic_t held; /* a bit for each place in the order */
    volatile sig_atomic_t deferred_signal;
    void (*deferred_call)(void);
} thread;

void lock_check_order(enum lock_order order)
{
    (void)order;
    assert(thread.held >> order == 0 && "locks are taken in the order of enum lock_order");
}

struct lock *lock_take(struct lock *lock)
{
    lock_check_order(lock->order);
    thread.held = thread.held | 1 << lock->order;
    pthread_mutex_lock(&lock->mutex);
    return lock;
}

void lock_give(struct lock *lock)
{
    int bit = 1 << lock->order; /* first, since the next holder may free the lock */
    pthread_mutex_unlock(&lock->mutex);
    thread.held = thread.held & ~bit;
    if (thread.held != 0)
        return;
    void (*call)(void) = thread.deferred_call;
    int number = thread.deferred_signal;
    thread.deferred_call = NULL;
    thread.deferred_signal = 0;
    if (call)
        call();
    if (number != 0)
        raise(number);
}

void lock_defer_signal(int number)
{
    thread.deferred_signal = number;
}

void lock_defer_call(void (*function)(void))
{
    if (thread.held != 0)
        thread.deferred_call = function;
    else
        function();
}

bool lock_is_held(void)
{
    return thread.held != 0;
}
