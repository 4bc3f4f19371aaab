/* Switches the vendor's tracing, from the pump or from a job's thread that has just toggled. */
#include <stdatomic.h>

#include "record/recorder.h"
#include "runtime/lock.h"
#include "sources/gpu_internal.h"

/* The calls of several threads can overlap for ever. So after a while new ones are held, briefly.
 */
#define HOLD_AFTER_NS (100 * MILLISECOND)
#define HOLD_NS (10 * MILLISECOND)
/* A launch that lasts this long waits for a device that may never answer. */
#define MAX_POSTPONEMENT_NS (2 * SECOND)

_Thread_local bool gpu_calls_are_ours;

static void note_failure(struct gpu *gpu, const struct sidetrace_source_call *failure)
{
    if (!gpu->failure.reason[0])
        gpu->failure = *failure;
}

void gpu_fail(struct gpu *gpu, const struct sidetrace_source_call *failure)
{
    HOLD(&gpu->switch_lock);
    note_failure(gpu, failure);
}

/* Work that is still running when its tracing is switched off is lost, or gets a wrong end. */
static bool may_untrace(struct gpu *gpu, enum gpu_untrace when)
{
    if (when == UNTRACE_IF_POSTPONED)
        return atomic_load(&gpu->postponed_ns) != 0;
    if (when != UNTRACE_WHEN_REPORTED)
        return when == UNTRACE_NOW;
    bool may_come = gpu->vendor->may_hold_work(gpu->unwanted_since_ns);
    if (!may_come && gpu_count_missing(gpu) == 0)
        return true;
    bool gives_up = monotonic_ns() - gpu->unwanted_since_ns >= gpu->timeout_ns ||
                    atomic_load(&gpu->must_untrace);
    gpu->has_cut_work |= gives_up;
    return gives_up;
}

/* False if untracing must wait for the gate. The last thread to leave it then tries again. */
static bool clear_the_way(struct gpu *gpu, enum gpu_untrace when, bool *has_closed)
{
    int64_t now_ns = monotonic_ns();
    if (atomic_load(&gpu->postponed_ns) == 0)
        atomic_store(&gpu->postponed_ns, now_ns);
    int64_t waited_ns = now_ns - atomic_load(&gpu->postponed_ns);
    bool is_urgent = atomic_load(&gpu->must_untrace);
    bool holds = when != UNTRACE_IF_POSTPONED && (is_urgent || waited_ns >= HOLD_AFTER_NS);
    *has_closed = gpu_gate_close(gpu, holds ? HOLD_NS : 0);
    return *has_closed || waited_ns >= (is_urgent ? HOLD_AFTER_NS : MAX_POSTPONEMENT_NS);
}

static void switch_calls(struct gpu *gpu, enum gpu_watch watching)
{
    struct sidetrace_source_call call = {0};
    if (watching == gpu->watching)
        return;
    if (gpu->vendor->watch(watching, &call) != 0)
        note_failure(gpu, &call);
    /* Also when it widens: a callback that was on its way when it narrowed has the later number. */
    atomic_fetch_add(&gpu->generation, 1);
    gpu->watching = watching;
}

static void switch_work(struct gpu *gpu, uint64_t traced)
{
    struct sidetrace_source_call call = {0};
    if (traced != atomic_load(&gpu->traced) && gpu->vendor->trace(traced, &call) != 0)
        note_failure(gpu, &call);
    atomic_store(&gpu->traced, traced);
}

bool gpu_follow(struct gpu *gpu, enum gpu_untrace when)
{
    HOLD(&gpu->switch_lock);
    uint32_t epoch = atomic_load(&gpu->epoch);
    if (epoch == 0)
        return false;
    /* A job's thread reads the mask and then this, so either it comes here or its toggle is seen.
     */
    atomic_store(&gpu->resumed, 0);
    bool is_over = atomic_load(&gpu->must_stop);
    uint64_t wanted = is_over ? 0 : atomic_load(&gpu->wanted) | recorder_activities(epoch);
    uint64_t work = wanted & (GPU_WORK | SIDETRACE_OVERHEAD);
    if (gpu->wanted_work & ~work)
        gpu->unwanted_since_ns = monotonic_ns();
    if (gpu->wanted_work != work)
        atomic_store(&gpu->postponed_ns, 0);
    gpu->wanted_work = work;
    uint64_t traced = work | atomic_load(&gpu->traced);
    bool has_closed = false;
    if (traced != work && may_untrace(gpu, when) && clear_the_way(gpu, when, &has_closed)) {
        traced = work;
        atomic_store(&gpu->postponed_ns, 0);
    }
    enum gpu_watch watching = wanted & (GPU_WORK | GPU_CALLS) ? WATCH_ALL
                              : is_over && traced == 0        ? WATCH_NOTHING
                                                              : WATCH_LAUNCHES;
    bool were_ours = gpu_calls_are_ours;
    gpu_calls_are_ours = true; /* or a call by the vendor would come back here, for the lock */
    /* In this order, no launch is traced unseen. */
    switch_calls(gpu, MAX(gpu->watching, MIN(watching, WATCH_LAUNCHES)));
    switch_work(gpu, traced);
    if (has_closed)
        gpu_gate_open(gpu);
    switch_calls(gpu, watching);
    gpu_calls_are_ours = were_ours;
    atomic_store(&gpu->resumed, is_over ? SIDETRACE_GPU : wanted);
    return traced != work;
}
