/* Tells whether more work may be reported, which neither of AMD's APIs does. */
#include <stdatomic.h>

#include "sources/rocm.h"

/* Copies and a graph's later kernels are not awaited one by one, so a silence stands for them. */
#define SILENCE_NS (20 * MILLISECOND)

/* From rocm_note_traced to the pump; NEVER while work is traced. Sequentially consistent. */
static _Atomic int64_t untraced_ns;

void rocm_note_traced(uint64_t activities)
{
    atomic_store(&untraced_ns, activities & ROCM_WORK ? NEVER : monotonic_ns());
}

bool rocm_expects_work(void)
{
    static int64_t delivered, busy_ns;
    int64_t now_ns = monotonic_ns();
    int64_t delivered_now = atomic_load(&rocm_gpu.delivered);
    if (delivered != delivered_now ||
        atomic_load(&rocm_gpu.awaited) > atomic_load(&rocm_gpu.vendor_dropped))
        busy_ns = now_ns;
    delivered = delivered_now;
    int64_t since_ns = atomic_load(&untraced_ns);
    return now_ns - MAX(busy_ns, since_ns) < SILENCE_NS && now_ns - since_ns < rocm_gpu.timeout_ns;
}
