/* The AMD source. It chooses one API for the life of the process, and passes each call on to it. */
#include "sources/rocm.h"

#include <stdatomic.h>

#include "sources/libraries.h"

#ifdef HAS_ROCM

/* Copies and a graph's later kernels are not awaited one by one, so a silence stands for them. */
#define SILENCE_NS (20 * MILLISECOND)

static const struct gpu_vendor *api;
/* From `trace` to the pump; NEVER while work is traced. Sequentially consistent. */
static _Atomic int64_t untraced_ns;

/* Leaves an explanation in `call` if it finds none. */
static const struct gpu_vendor *choose_api(struct sidetrace_source_call *call)
{
    bool has_roctracer = library_is_loaded(ROCM_ROCTRACER, NULL);
    struct sidetrace_source_call of_sdk = {0};
#ifdef HAS_ROCPROFILER
    if (rocprofiler_has_tool())
        return &rocprofiler_vendor;
    bool sdk_is_in_use = rocprofiler_explain_start(&of_sdk);
#else
    bool sdk_is_in_use = library_is_loaded(ROCM_ROCPROFILER, NULL);
    gpu_explain(&of_sdk, "not_built",
                "The job uses rocprofiler-sdk, whose headers sidetrace was built without. Install "
                "them, and then sidetrace again.");
#endif
    if (sdk_is_in_use && !has_roctracer) {
        gpu_explain(call, of_sdk.reason, "%s", of_sdk.message);
        return NULL;
    }
#ifdef HAS_ROCTRACER
    return roctracer_load(call) ? &roctracer_vendor : NULL;
#else
    gpu_explain(call, "not_built",
                "The job needs roctracer, whose headers sidetrace was built without. Install them, "
                "and then sidetrace again.");
    return NULL;
#endif
}

static int attach(struct sidetrace_source_call *call)
{
    if (!api) {
        if (!(api = choose_api(call)))
            return -EIO;
        rocm_learn_devices();
    }
    int err = api->attach(call);
    if (!err && gpu_begin_batch(&rocm_gpu)) {
        rocm_add_devices();
        gpu_end_batch(&rocm_gpu);
    }
    return err;
}

static int watch(enum gpu_watch calls, struct sidetrace_source_call *call)
{
    return api->watch(calls, call);
}

static int trace(uint64_t activities, struct sidetrace_source_call *call)
{
    atomic_store(&untraced_ns, activities & ROCM_WORK ? NEVER : monotonic_ns());
    return api->trace(activities, call);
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

static bool collect(bool is_last)
{
    return api->collect(is_last);
}

static void detach(struct sidetrace_source_call *call)
{
    api->detach(call);
}

static const struct gpu_vendor either_api = {rocm_use, attach, watch, trace, collect, detach};

#endif

struct gpu rocm_gpu = {
    .name = "rocm",
    .title = "ROCm",
    .runtime = ROCM_HIP,
    .device_files = {"/dev/kfd"},
#ifdef HAS_ROCM
    .vendor = &either_api,
#endif
};
