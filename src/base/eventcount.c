#include "base/eventcount.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

uint32_t eventcount_read(struct eventcount *events)
{
    return atomic_load_explicit(&events->count,
                                memory_order_acquire); /* pairs with eventcount_notify */
}

void eventcount_notify(struct eventcount *events)
{
    KEEP_ERRNO();
    atomic_fetch_add_explicit(&events->count, 1,
                              memory_order_release); /* pairs with eventcount_read */
    syscall(SYS_futex, &events->count, events->is_shared ? FUTEX_WAKE : FUTEX_WAKE_PRIVATE, INT_MAX,
            NULL, NULL, 0);
}

bool eventcount_wait(struct eventcount *events, uint32_t count, int64_t deadline_ns)
{
    KEEP_ERRNO();
    if (deadline_ns <= monotonic_ns())
        return false;
    struct timespec deadline = {deadline_ns / SECOND, deadline_ns % SECOND};
    syscall(SYS_futex, &events->count,
            events->is_shared ? FUTEX_WAIT_BITSET : FUTEX_WAIT_BITSET_PRIVATE, count,
            deadline_ns == NEVER ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
    return true;
}

bool eventcount_await_zero(struct eventcount *events, const _Atomic int *work, int64_t deadline_ns)
{
    for (uint32_t seen = eventcount_read(events); atomic_load(work) > 0;
         seen = eventcount_read(events))
        if (!eventcount_wait(events, seen, deadline_ns))
            return false;
    return true;
}
