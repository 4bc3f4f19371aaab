#include "base/eventcount.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

uint32_t bell_count(struct bell *bell)
{
    return atomic_load_explicit(&bell->rings, memory_order_acquire); /* pairs with bell_ring */
}

void bell_ring(struct bell *bell)
{
    KEEP_ERRNO();
    atomic_fetch_add_explicit(&bell->rings, 1, memory_order_release); /* pairs with bell_count */
    syscall(SYS_futex, &bell->rings, bell->is_shared ? FUTEX_WAKE : FUTEX_WAKE_PRIVATE, INT_MAX,
            NULL, NULL, 0);
}

bool bell_wait(struct bell *bell, uint32_t count, int64_t deadline_ns)
{
    KEEP_ERRNO();
    if (deadline_ns <= monotonic_ns())
        return false;
    struct timespec deadline = {deadline_ns / SECOND, deadline_ns % SECOND};
    syscall(SYS_futex, &bell->rings,
            bell->is_shared ? FUTEX_WAIT_BITSET : FUTEX_WAIT_BITSET_PRIVATE, count,
            deadline_ns == NEVER ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
    return true;
}
