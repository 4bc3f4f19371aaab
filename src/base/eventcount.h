/* Wakes sleeping threads without a lock, so ringing never waits and is safe across fork.
 *
 * A waiter reads the count, checks its condition, and sleeps only while the count is unchanged. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct bell {
    _Atomic uint32_t rings;
    bool is_shared; /* between processes; fixed */
};

uint32_t bell_count(struct bell *bell);
void bell_ring(struct bell *bell);
/* False once the monotonic deadline (or NEVER) has passed. It may return true early. */
bool bell_wait(struct bell *bell, uint32_t count, int64_t deadline_ns);
