/* Keeps launches and copies apart from the switching off of tracing. CUPTI frees memory twice after
 * a kind was disabled while another thread was inside one, and the job crashes in a later capture.
 */
#include <stdatomic.h>
#include <unistd.h>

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

static void wait_until_open(struct gpu *gpu, int64_t deadline_ns)
{
    KEEP_ERRNO();
    uint32_t seen = eventcount_read(&gpu->gate_opened);
    if (atomic_load(&gpu->gate) & CLOSED)
        eventcount_wait(&gpu->gate_opened, seen, deadline_ns);
}

void gpu_gate_enter(struct gpu *gpu)
{
    uint64_t gate = atomic_load(&gpu->gate);
    if (own.depth > 0 && own.round == ROUND_OF(gate)) {
        own.depth++;
        return;
    }
    for (int64_t deadline_ns = 0;; gate = atomic_load(&gpu->gate)) {
        if ((gate & CLOSED) && deadline_ns == 0)
            deadline_ns = monotonic_ns() + MAX_WAIT_NS;
        if ((gate & CLOSED) && monotonic_ns() < deadline_ns)
            wait_until_open(gpu, deadline_ns);
        else if (atomic_compare_exchange_strong(&gpu->gate, &gate, gate + 1))
            break;
    }
    own.round = ROUND_OF(gate);
    own.depth = 1;
}

bool gpu_gate_leave(struct gpu *gpu)
{
    uint32_t depth = own.depth;
    own.depth -= depth > 0;
    if (depth != 1)
        return false;
    uint64_t gate = atomic_load(&gpu->gate);
    while (ROUND_OF(gate) == own.round)
        if (atomic_compare_exchange_weak(&gpu->gate, &gate, gate - 1))
            return (gate & INSIDE) == 1;
    return false;
}

bool gpu_gate_close(struct gpu *gpu, int64_t patience_ns)
{
    uint64_t empty = atomic_load(&gpu->gate) & ~INSIDE;
    if (patience_ns == 0)
        return atomic_compare_exchange_strong(&gpu->gate, &empty, empty | CLOSED);
    int64_t deadline_ns = monotonic_ns() + patience_ns;
    atomic_fetch_or(&gpu->gate, CLOSED);
    while (atomic_load(&gpu->gate) & INSIDE) {
        if (monotonic_ns() >= deadline_ns) {
            gpu_gate_open(gpu);
            return false;
        }
        usleep(100);
    }
    return true;
}

void gpu_gate_open(struct gpu *gpu)
{
    atomic_fetch_and(&gpu->gate, ~CLOSED);
    eventcount_notify(&gpu->gate_opened);
}
