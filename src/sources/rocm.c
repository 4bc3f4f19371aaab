/* The AMD source. It chooses one API for the life of the process, and passes each call on to it. */
#include "sources/rocm.h"

#include "sources/libraries.h"

#ifdef HAS_ROCM

static const struct gpu_vendor *api;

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
    return api->trace(activities, call);
}

static void collect(bool is_last)
{
    api->collect(is_last);
}

static void detach(struct sidetrace_source_call *call)
{
    api->detach(call);
}

const struct gpu_vendor rocm_vendor = {rocm_use,           attach, watch, trace, collect,
                                       rocm_may_hold_work, detach};

#endif
