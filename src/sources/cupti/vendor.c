/* CUDA through CUPTI: attaching, switching, collecting and detaching. */
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/hooks.h"
#include "sources/cupti/buffers.h"
#include "sources/cupti/calls.h"
#include "sources/cupti/clock.h"
#include "sources/cupti/records.h"

static struct kind {
    uint64_t activity;
    CUpti_ActivityKind id;
    bool is_enabled; /* guarded by the switch_lock */
} kinds[] = {
    {SIDETRACE_KERNEL, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, false},
    {SIDETRACE_GPU_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY, false},
    {SIDETRACE_GPU_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2, false},
    {SIDETRACE_GPU_MEMSET, CUPTI_ACTIVITY_KIND_MEMSET, false},
    {SIDETRACE_CUDA_SYNC, CUPTI_ACTIVITY_KIND_CUDA_EVENT, false},
    {SIDETRACE_CUDA_SYNC, CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, false},
    {SIDETRACE_OVERHEAD, CUPTI_ACTIVITY_KIND_OVERHEAD, false},
};

static bool may_detach;

__attribute__((constructor(101))) static void read_environment(void)
{
    const char *choice = getenv("SIDETRACE_CUPTI_DETACH");
    may_detach = choice && strcmp(choice, "1") == 0;
}

static void promise_zeroed_buffers(uint8_t is_promised)
{
    size_t size = sizeof is_promised;
    cupti.cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &size,
                                    &is_promised);
}

/* Recent releases of Kineto trace without subscribing. */
static bool is_tracing_for_another(void)
{
    uint32_t count = 0;
    return cupti.get_enabled_kinds &&
           cupti.get_enabled_kinds(NULL, NULL, NULL, &count) == CUPTI_SUCCESS && count > 0;
}

static int explain_sharing(struct sidetrace_source_call *call)
{
    return gpu_explain(call, "taken",
                       "Another tool, such as torch.profiler, is tracing with CUPTI. Ask again "
                       "once it has stopped.");
}

static int attach(struct sidetrace_source_call *call)
{
    if (cupti_open(call) != 0 || calls_subscribe(may_detach, call) != 0)
        return -EIO;
    int err = is_tracing_for_another() ? explain_sharing(call) : 0;
    if (err == 0)
        err = cupti_check(cupti.cuptiActivityRegisterCallbacks(buffers_lend, buffers_take_back),
                          "take buffers", call);
    if (err == 0)
        err = cupti_clock_take(call);
    if (err) {
        calls_unsubscribe();
        return err;
    }
    size_t dropped_before;
    cupti.cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped_before);
    records_begin();
    buffers_begin(gpu_take_memory(&cuda_gpu));
    promise_zeroed_buffers(true); /* or CUPTI zeroes each on the job's thread */
    cuda_add_devices();
    /* Exit handlers run in reverse, and captures must end before those of CUPTI and the driver. */
    static bool ends_at_exit;
    if (!ends_at_exit)
        hooks_run_first_at_exit();
    ends_at_exit = true;
    return 0;
}

/* These releases time each event on the device once waits are traced, and that cannot be turned
 * off. It can make streams wait for each other, so it takes more than asking for `gpu` or `all`. */
static bool leaves_out_waits(void)
{
    return cupti.version >= CUPTI_12_8 && cupti.version < CUPTI_13_0 &&
           (cuda_gpu.requested & SIDETRACE_GPU) == SIDETRACE_GPU;
}

static int trace(uint64_t activities, struct sidetrace_source_call *call)
{
    int err = 0;
    if (leaves_out_waits())
        activities &= ~SIDETRACE_CUDA_SYNC;
    for (struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        bool is_wanted = (activities & kind->activity) != 0;
        if (is_wanted == kind->is_enabled)
            continue;
        CUptiResult result =
            (is_wanted ? cupti.cuptiActivityEnable : cupti.cuptiActivityDisable)(kind->id);
        kind->is_enabled = is_wanted && result == CUPTI_SUCCESS;
        /* Before CUDA 12.9 this kind is refused, and comes with SYNCHRONIZATION. */
        if (kind->id == CUPTI_ACTIVITY_KIND_CUDA_EVENT && result == CUPTI_ERROR_INVALID_KIND)
            continue;
        if (err == 0)
            err = cupti_check(result, is_wanted ? "start tracing" : "stop tracing", call);
    }
    return err;
}

static void collect(bool is_last)
{
    struct sidetrace_source_call failure = {0};
    size_t dropped = 0;
    cupti_check(cupti.cuptiActivityFlushAll(is_last ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0),
                "deliver its records", &failure);
    cupti.cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped);
    if (!buffers_ran_out_after_window())
        gpu_count_dropped(&cuda_gpu, (int64_t)dropped);
    buffers_empty(records_decode);
    records_end_round();
    if (buffers_saw_foreign() || (is_last && buffers_are_out(NEVER)))
        explain_sharing(&failure);
    if (failure.reason[0])
        gpu_fail(&cuda_gpu, &failure);
}

/* NULL if there is none. */
static const char *obstacle_to_detaching(bool is_shared)
{
    if (is_shared)
        return "another tool uses it";
    if (cupti.version < CUPTI_12_6)
        return "before CUDA 12.6, detaching can crash CUDA graphs";
    if (!may_detach)
        return "SIDETRACE_CUPTI_DETACH=1 detaches it, at the risk of a crash";
    /* One that began before the callbacks did shows only in launches that do not run. */
    if (cuda_gpu.missing > 0 || atomic_load(&cuda_gpu.delivered) == 0)
        return "a stream capture may be under way";
    return NULL;
}

static void detach(struct sidetrace_source_call *call)
{
    bool has_lost_buffers = buffers_end();
    bool is_shared = has_lost_buffers || buffers_saw_foreign() || is_tracing_for_another();
    if (has_lost_buffers)
        gpu_abandon_memory(&cuda_gpu);
    promise_zeroed_buffers(false);
    if (!is_shared)
        cupti_clock_give_back();
    if (leaves_out_waits())
        gpu_remark(
            call, "no_waits",
            "On CUDA 12.8 and 12.9 cuda_sync is left out, unless activities are named one by one.");
    const char *obstacle = obstacle_to_detaching(is_shared);
    if (obstacle)
        calls_unsubscribe();
    else if (!calls_finalize())
        obstacle = "it detaches only as a CUDA call ends outside a stream capture, and none did";
    if (!obstacle || is_shared || atomic_load(&cuda_gpu.untimed) > 0)
        cupti_clock_forget();
    if (obstacle)
        gpu_remark(call, "attached", "CUPTI stays attached, which can slow the job: %s.", obstacle);
}

const struct gpu_vendor cupti_vendor = {cuda_use, attach,          calls_watch, trace,
                                        collect,  buffers_are_out, detach};
