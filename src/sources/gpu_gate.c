/* Keeps launches and copies apart from the switching off of tracing. CUPTI frees memory twice after
 * a kind was disabled while another thread was inside one, and the job crashes in a later capture.
 */
#include <stdatomic.h>

#include "sources/gpu_internal.h"

/* The parts of gpu->gate. Calls that were inside at a capture's end never report their exits, so
 * each capture counts in a round of its own. */
#define INSIDE UINT64_C(0x7fffffff)
#define CLOSED (INSIDE + 1)
#define ROUND_OF(gate) ((uint32_t)((gate) >> 32))

/* Switching takes some 100 us. This is in case the vendor waits for the thread that waits here. */
#define MAX_WAIT_NS SECOND

/* Only a thread's outermost call is counted. */
static _Thread_local struct {
    uint32_t round;
    uint32_t depth;
} own;

void gpu_gate_reset(struct gpu *gpu)
{
    atomic_store(&gpu->gate, (uint64_t)(ROUND_OF(atomic_load(&gpu->gate)) + 1) << 32);
}

void gpu_gate_enter(struct gpu *gpu)
{
    if (own.depth > 0 && own.round == ROUND_OF(atomic_load(&gpu->gate))) {
        own.depth++;
        return;
    }
    uint64_t gate = atomic_fetch_add(&gpu->gate, 1);
    own.round = ROUND_OF(gate);
    own.depth = 1;
    if (!(gate & CLOSED))
        return;
    KEEP_ERRNO();
    int64_t deadline_ns = monotonic_ns() + MAX_WAIT_NS;
    for (;;) {
        uint32_t seen = eventcount_read(&gpu->gate_opened);
        if (!(atomic_load(&gpu->gate) & CLOSED) ||
            !eventcount_wait(&gpu->gate_opened, seen, deadline_ns))
            return;
    }
}

bool gpu_gate_leave(struct gpu *gpu)
{
    if (own.depth == 0 || --own.depth > 0)
        return false;
    uint64_t gate = atomic_load(&gpu->gate);
    while (ROUND_OF(gate) == own.round)
        if (atomic_compare_exchange_weak(&gpu->gate, &gate, gate - 1))
            return (gate & INSIDE) == 1;
    return false;
}

bool gpu_gate_close(struct gpu *gpu)
{
    uint64_t empty = atomic_load(&gpu->gate) & ~INSIDE;
    return atomic_compare_exchange_strong(&gpu->gate, &empty, empty | CLOSED);
}

void gpu_gate_open(struct gpu *gpu)
{
    atomic_fetch_and(&gpu->gate, ~CLOSED);
    eventcount_notify(&gpu->gate_opened);
}
