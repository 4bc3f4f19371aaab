/* A GPU as a source: its part in each capture, and what it tells the report. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/capture.h"
#include "capture/sink_private.h"
#include "request/units.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/thread.h"
#include "sidetrace_private.h"
#include "sources/gpu_internal.h"
#include "sources/libraries.h"

/* What the vendor's own calls may take on top of the wait for work. */
#define CALL_MARGIN_NS (4 * SECOND)

extern const struct gpu_vendor cupti_vendor, rocm_vendor;

static struct gpu *const gpus[] = {&cuda_gpu, &rocm_gpu};

static _Atomic bool is_left_to_xla; /* orders nothing */

void sidetrace_private_leave_gpus_to_xla(void)
{
    atomic_store(&is_left_to_xla, true);
}

static bool is_absent(void *context, struct sidetrace_source_call *call)
{
    const struct gpu *gpu = context;
    if (gpu->is_inherited)
        gpu_explain(call, "forked", "This process was forked from one that had traced %s.",
                    gpu->title);
    else if (!gpu->has_device_file && !library_is_loaded(gpu->runtime, NULL))
        gpu_explain(call, "no_driver", "This machine has no %s driver.", gpu->title);
    else if (atomic_load(&is_left_to_xla))
        gpu_explain(call, "left_to_xla", "XLA's own tracer records %s in this job.", gpu->title);
    return call->reason[0] != '\0';
}

static int report_unused(const struct gpu *gpu, struct sidetrace_source_call *call)
{
    gpu_explain(call, "not_used", "The job has not initialised %s.", gpu->title);
    return -ENODEV;
}

static void set_sink(struct gpu *gpu, sidetrace_sink *sink)
{
    HOLD(&gpu->work_lock);
    gpu->sink = sink;
    gpu->devices_are_recorded = false;
    gpu->sink_changes++;
    map_free(&gpu->names);
    string_table_free(&gpu->mangled_names);
    gpu->mangled_names = (struct string_table){0};
}

static int prepare(void *context, struct sidetrace_source_call *call)
{
    struct gpu *gpu = context;
    if (atomic_load(&is_left_to_xla) && is_absent(gpu, call)) /* since the request */
        return -ENODEV;
    if (!gpu->vendor)
        return !library_is_loaded(gpu->runtime, NULL)
                   ? report_unused(gpu, call)
                   : gpu_explain(
                         call, "not_built",
                         "sidetrace was built without the headers for %s. Install them, and "
                         "then sidetrace again.",
                         gpu->title);
    gpu->failure = (struct sidetrace_source_call){0};
    gpu->requested = call->request->activities;
    gpu->began_ns = monotonic_ns();
    gpu->missing = 0;
    gpu->has_cut_work = false;
    atomic_store(&gpu->must_untrace, false);
    atomic_store(&gpu->has_hidden_work, false);
    atomic_store(&gpu->untimed, 0);
    atomic_store(&gpu->unlinked, 0);
    atomic_store(&gpu->delivered, 0);
    atomic_store(&gpu->vendor_dropped, 0);
    gpu->is_attached = false;
    atomic_store(&gpu->must_stop, false);
    set_sink(gpu, call->sink);
    gpu->memory.bytes = sink_lend_memory(call->sink, &gpu->memory.size);
    int err = gpu->vendor->use() == USE_NONE ? 0 : gpu_attach(gpu, call);
    if (err)
        set_sink(gpu, NULL);
    return err;
}

static int toggle(void *context, struct sidetrace_source_call *call)
{
    struct gpu *gpu = context;
    atomic_store(&gpu->wanted, call->activities);
    eventcount_notify(&gpu->pump_wakeup);
    return 0;
}

static int start(void *context, struct sidetrace_source_call *call)
{
    struct gpu *gpu = context;
    atomic_store(&gpu->wanted, call->activities);
    gpu_follow(gpu, UNTRACE_NOW);
    atomic_store(&gpu->is_pumping, true);
    int err = thread_start(gpu_run_pump, gpu);
    return err ? gpu_explain(call, "resources", "Its thread could not be started: %s.",
                             strerror(-err))
               : 0;
}

static int stop(void *context, struct sidetrace_source_call *call)
{
    (void)call;
    struct gpu *gpu = context;
    atomic_store(&gpu->must_stop, true);
    eventcount_notify(&gpu->pump_wakeup);
    return 0;
}

static int report_losses(struct gpu *gpu, struct sidetrace_source_call *call)
{
    int64_t dropped = atomic_load(&gpu->vendor_dropped);
    int64_t untimed = atomic_load(&gpu->untimed);
    HOLD(&gpu->switch_lock);
    /* A copy, or a graph's later kernel, is in no count. */
    if (gpu->has_cut_work && atomic_load(&gpu->has_hidden_work) && untimed + gpu->missing == 0)
        untimed = 1;
    sidetrace_sink_lost(call->sink, dropped + untimed + gpu->missing);
    if (gpu->failure.reason[0])
        return gpu_explain(call, gpu->failure.reason, "%s", gpu->failure.message);
    if (dropped + untimed + gpu->missing == 0)
        return gpu->is_attached ? 0 : report_unused(gpu, call);
    if (dropped > 0)
        gpu_remark(call, "dropped", "%s dropped %" PRId64 " records: record fewer activities.",
                   gpu->title, dropped);
    if (untimed > 0)
        gpu_remark(call, "dropped", "Of the records, %" PRId64 " came without valid times.",
                   untimed);
    if (gpu->missing > 0)
        gpu_remark(call, "dropped",
                   "%" PRId64 " launches gave no record within %.1f s of the window's end.",
                   gpu->missing, (double)gpu->timeout_ns / SECOND);
    if (untimed + gpu->missing > 0)
        gpu_remark(call, "dropped", "%s", gpu->advice);
    return -EIO;
}

static int flush(void *context, struct sidetrace_source_call *call)
{
    struct gpu *gpu = context;
    for (uint32_t seen = eventcount_read(&gpu->pump_wakeup); atomic_load(&gpu->is_pumping);
         seen = eventcount_read(&gpu->pump_wakeup))
        eventcount_wait(&gpu->pump_wakeup, seen, NEVER);
    return report_losses(gpu, call);
}

static int release(void *context, struct sidetrace_source_call *call)
{
    struct gpu *gpu = context;
    atomic_store(&gpu->must_stop, true);
    while (gpu_follow(gpu, UNTRACE_NOW)) /* for a start that failed */
        usleep(1000);
    lock_take(&gpu->switch_lock);
    atomic_store(&gpu->epoch, 0);
    lock_give(&gpu->switch_lock);
    int64_t unlinked = atomic_load(&gpu->unlinked);
    if (unlinked > 0)
        gpu_remark(call, "unlinked", "%" PRId64 " kernels or copies have no launch in the trace.",
                   unlinked);
    if (gpu->is_attached)
        gpu->vendor->detach(call);
    set_sink(gpu, NULL);
    return 0;
}

static void forget_parent(void)
{
    for (size_t at = 0; at < COUNT_OF(gpus); at++) {
        struct gpu *gpu = gpus[at];
        lock_reset(&gpu->switch_lock);
        lock_reset(&gpu->work_lock);
        gpu->is_inherited |= gpu->was_attached;
        gpu->sink = NULL;
        atomic_store(&gpu->epoch, 0);
    }
}

ON_FORK(FORK_GPUS, forget_parent)

void gpu_register_sources(void)
{
    KEEP_ERRNO();
    int64_t wait_ns = duration_from_environment("SIDETRACE_GPU_WAIT", "5s", "10m");
#ifdef HAS_CUPTI
    cuda_gpu.vendor = &cupti_vendor;
#endif
#ifdef HAS_ROCM
    rocm_gpu.vendor = &rocm_vendor;
#endif
    for (size_t at = 0; at < COUNT_OF(gpus); at++) {
        struct gpu *gpu = gpus[at];
        for (const char *const *file = gpu->device_files; *file; file++)
            gpu->has_device_file |= access(*file, F_OK) == 0;
        gpu->timeout_ns = wait_ns;
        gpu->advice = "Raise SIDETRACE_GPU_WAIT for work that runs long.";
        gpu->switch_lock.order = LOCK_GPU_SWITCH;
        gpu->work_lock.order = LOCK_GPU_WORK;
        struct sidetrace_source source = {
            .size = sizeof source,
            .version = SIDETRACE_SOURCE_VERSION,
            .name = gpu->name,
            .activities = SIDETRACE_GPU,
            .context = gpu,
            .call_timeout_ns = wait_ns + CALL_MARGIN_NS,
            .prepare = prepare,
            .start = start,
            .toggle = toggle,
            .stop = stop,
            .flush = flush,
            .release = release,
        };
        capture_add_source(&source, (struct source_traits){.is_absent = is_absent});
    }
}
