/* Starts and stops the contexts that tool.c made. Work that is under way is reported regardless. */
#include "sources/rocprofiler/tool.h"

/* Under the switch lock. The SDK takes it for an error to stop what is stopped. */
static bool are_launches_on, are_plain_calls_on, is_work_on;

static int explain_absence(struct sidetrace_source_call *call)
{
    return gpu_explain(call, "sdk_gone",
                       "rocprofiler-sdk has shut down, or stayed in the parent of this forked "
                       "process. Start workers with `spawn`.");
}

static int turn(rocprofiler_context_id_t context, bool *is_on, bool on,
                struct sidetrace_source_call *call)
{
    if (*is_on == on)
        return 0;
    if (!tool_enter()) /* shutting down stops every context */
        return on ? explain_absence(call) : 0;
    rocprofiler_status_t status =
        on ? sdk.rocprofiler_start_context(context) : sdk.rocprofiler_stop_context(context);
    tool_leave();
    if (status)
        return gpu_explain(call, "failed",
                           "rocprofiler-sdk could not %s a context, with status %d.",
                           on ? "start" : "stop", status);
    *is_on = on;
    return 0;
}

static int attach(struct sidetrace_source_call *call)
{
    if (!tool_enter())
        return explain_absence(call);
    tool_leave();
    return 0;
}

static int watch(enum gpu_watch calls, struct sidetrace_source_call *call)
{
    int err = turn(sdk.launches, &are_launches_on, calls != WATCH_NOTHING, call);
    return turn(sdk.plain_calls, &are_plain_calls_on, calls == WATCH_ALL, call) ? -EIO : err;
}

static int trace(uint64_t activities, struct sidetrace_source_call *call)
{
    return turn(sdk.work, &is_work_on, (activities & ROCM_WORK) != 0, call);
}

static void collect(bool is_last)
{
    (void)is_last;
    if (!tool_enter())
        return;
    sdk.rocprofiler_flush_buffer(sdk.buffer);
    tool_leave();
}

static void detach(struct sidetrace_source_call *call)
{
#ifdef SDK_HAS_COPIES
    gpu_remark(call, "attached",
               "Tracing has stopped, but rocprofiler-sdk never removes its hooks.");
#else
    gpu_remark(call, "no_copies",
               "The copy engines' work is missing: sidetrace was built with only a part of "
               "rocprofiler-sdk's headers. Install them from ROCm, and then sidetrace again. "
               "Tracing has stopped, but the SDK never removes its hooks.");
#endif
}

const struct gpu_vendor rocprofiler_vendor = {NULL, attach, watch, trace, collect, NULL, detach};
