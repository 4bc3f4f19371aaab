/* Tells whether more work may be reported, which neither of AMD's APIs does. */
#include <stdatomic.h>

#include "sources/rocm.h"

/* Some copies, and a graph's later kernels, are not awaited one by one. A silence stands for them.
 */
#define SILENCE_NS (20 * MILLISECOND)
#define SILENCE_AFTER_GRAPHS_NS SECOND

bool rocm_may_hold_work(int64_t queued_by_ns)
{
    static int64_t delivered, busy_ns; /* under the switch lock */
    int64_t now_ns = monotonic_ns();
    int64_t delivered_now = atomic_load(&rocm_gpu.delivered);
    if (delivered != delivered_now)
        busy_ns = now_ns;
    delivered = delivered_now;
    return now_ns - MAX(busy_ns, queued_by_ns) <
           (gpu_has_launched_graphs(&rocm_gpu) ? SILENCE_AFTER_GRAPHS_NS : SILENCE_NS);
}
