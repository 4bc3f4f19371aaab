/* Wakes sleeping threads without a lock, so notifying never waits and is safe across fork.
 *
 * A waiter reads the count, checks its condition, and sleeps only while the count is unchanged. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct eventcount {
    _Atomic uint32_t count;
    bool is_shared; /* between processes; fixed */
};

uint32_t eventcount_read(struct eventcount *events);
void eventcount_notify(struct eventcount *events);
/* False once the monotonic deadline (or NEVER) has passed. It may return true early. */
bool eventcount_wait(struct eventcount *events, uint32_t count, int64_t deadline_ns);
/* For a count of work that is notified as it falls. False if the deadline came first. */
bool eventcount_await_zero(struct eventcount *events, const _Atomic int *work, int64_t deadline_ns);
