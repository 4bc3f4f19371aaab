/* The thread that, during a capture, switches the vendor, collects its work, and awaits the last of
 * it without synchronising. */
#include <stdatomic.h>

#include "base/buffer.h"
#include "capture/sink_private.h"
#include "runtime/thread.h"
#include "sources/gpu_internal.h"

#define ROUND_NS (50 * MILLISECOND)
#define HURRIED_ROUND_NS (2 * MILLISECOND)

int gpu_attach(struct gpu *gpu, struct sidetrace_source_call *call)
{
    if (!gpu->launches)
        gpu->launches = zeroed_pages(sizeof *gpu->launches);
    if (!gpu->devices)
        gpu->devices = zeroed_pages(GPU_MAX_DEVICES * sizeof *gpu->devices);
    if (!gpu->shapes)
        gpu->shapes = zeroed_pages(GPU_SHAPES * sizeof *gpu->shapes);
    if (!gpu->queue)
        gpu->queue = zeroed_pages(sizeof *gpu->queue);
    if (!gpu->launches || !gpu->devices || !gpu->shapes || !gpu->queue)
        return gpu_explain(call, "resources", "There is no memory for its tables.");
    gpu_intern_keys();
    gpu_forget_launches(gpu);
    gpu_gate_reset(gpu);
    gpu->was_attached = true;
    gpu->is_attached = gpu->vendor->attach(call) == 0;
    if (gpu->is_attached)
        atomic_store(&gpu->epoch, sink_epoch(gpu->sink));
    return gpu->is_attached ? 0 : -EIO;
}

/* For a job that initialises the driver during the capture. False if it is no use trying again. */
static bool attach_late(struct gpu *gpu)
{
    struct sidetrace_source_call call = {0};
    if (gpu->vendor->use() == USE_NONE)
        return true;
    if (gpu_attach(gpu, &call) == 0) {
        gpu_follow(gpu, UNTRACE_NOW);
        if (gpu->vendor->use() == USE_NO_WORK || !sink_window_has_opened(gpu->sink))
            return true;
        gpu_explain(&call, "late",
                    "The job began to use %s during the capture, so its first work may be missing. "
                    "Ask again.",
                    gpu->title);
    }
    gpu_fail(gpu, &call);
    return gpu->is_attached;
}

static void follow_until_stopped(struct gpu *gpu)
{
    for (bool may_attach = true;;) {
        uint32_t seen = eventcount_read(&gpu->pump_wakeup);
        if (!gpu->is_attached && may_attach)
            may_attach = attach_late(gpu);
        if (atomic_load(&gpu->must_stop))
            return;
        if (gpu->is_attached) {
            gpu->vendor->collect(false);
            gpu_follow(gpu, UNTRACE_WHEN_REPORTED);
            gpu_record_devices(gpu);
        }
        eventcount_wait(&gpu->pump_wakeup, seen, monotonic_ns() + ROUND_NS);
    }
}

static void await_the_last_work(struct gpu *gpu)
{
    int64_t stopped_ns = monotonic_ns();
    for (;;) {
        uint32_t seen = eventcount_read(&gpu->pump_wakeup);
        gpu->vendor->collect(false);
        if (!gpu_follow(gpu, UNTRACE_WHEN_REPORTED))
            break;
        int64_t now_ns = monotonic_ns();
        /* The job's later work is still traced, and fills the vendor's buffers. */
        eventcount_wait(&gpu->pump_wakeup, seen,
                        now_ns + MIN(HURRIED_ROUND_NS + (now_ns - stopped_ns) / 16, ROUND_NS));
    }
    gpu->vendor->collect(true);
    gpu_record_devices(gpu);
    gpu->missing = gpu_count_missing(gpu);
}

void *gpu_run_pump(void *argument)
{
    struct gpu *gpu = argument;
    thread_become_background("sidetrace-gpu");
    gpu_calls_are_ours = true;
    follow_until_stopped(gpu);
    if (gpu->is_attached)
        await_the_last_work(gpu);
    atomic_store(&gpu->is_pumping, false);
    eventcount_notify(&gpu->pump_wakeup);
    return NULL;
}
