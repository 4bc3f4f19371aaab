/* Switches the vendor's tracing, from the pump or from a job's thread that has just toggled. */
#include <stdatomic.h>

#include "record/recorder.h"
#include "runtime/lock.h"
#include "sources/gpu_internal.h"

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

bool gpu_follow(struct gpu *gpu, bool may_untrace)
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
    uint64_t traced = work | (may_untrace ? 0 : gpu->traced);
    enum gpu_watch watching = is_over                           ? WATCH_NOTHING
                              : wanted & (GPU_WORK | GPU_CALLS) ? WATCH_ALL
                                                                : WATCH_LAUNCHES;
    struct sidetrace_source_call call = {0};
    bool were_ours = gpu_calls_are_ours;
    gpu_calls_are_ours = true; /* or a call by the vendor would come back here, for the lock */
    if (traced != gpu->traced && gpu->vendor->trace(traced, &call) != 0)
        note_failure(gpu, &call);
    if (watching != gpu->watching && gpu->vendor->watch(watching, &call) != 0)
        note_failure(gpu, &call);
    gpu_calls_are_ours = were_ours;
    /* Also when it widens: a callback that was on its way when it narrowed has the later number. */
    if (watching != gpu->watching)
        atomic_fetch_add(&gpu->generation, 1);
    gpu->traced = traced;
    gpu->watching = watching;
    atomic_store(&gpu->resumed, is_over ? SIDETRACE_GPU : wanted);
    return traced != work;
}
