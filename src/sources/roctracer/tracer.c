/* Switches roctracer, which can be attached at any time but serves one tool. */
#include "sources/roctracer/tracer.h"

#include <stdio.h>
#include <stdlib.h>

/* Fixed from the first attach. The pool is never closed: nothing tells when a thread of HIP's that
 * has looked it up is done writing to it. */
static struct rocm_function functions[ROCM_MAX_FUNCTIONS];
static roctracer_pool_t *pool;

/* Under the switch lock. */
static enum gpu_watch watching;
static bool is_work_enabled;

/* HIP reports copies only while dispatches are enabled too. */
static const hip_op_id_t kinds_of_work[] = {HIP_OP_ID_DISPATCH, HIP_OP_ID_COPY};

/* Kineto opens the default pool on first use, and relies on its callbacks from then on. */
static bool has_another_tool(void)
{
    return roctracer.roctracer_default_pool() != NULL;
}

static int explain_other_tool(struct sidetrace_source_call *call)
{
    return gpu_explain(
        call, "taken",
        "Another tool, such as torch.profiler, has taken roctracer, and keeps it for "
        "the life of the process. Run the job without it.");
}

static int explain_status(struct sidetrace_source_call *call, const char *what,
                          roctracer_status_t status)
{
    return gpu_explain(call, "failed", "roctracer could not %s, with status %d.", what, status);
}

static void learn_functions(void)
{
    for (uint32_t id = HIP_API_ID_FIRST; id < COUNT_OF(functions); id++) {
        const char *name = roctracer.roctracer_op_string(ACTIVITY_DOMAIN_HIP_API, id, 0);
        if (name && strcmp(name, "unknown") != 0)
            functions[id] = rocm_function_named(name);
    }
}

static int attach(struct sidetrace_source_call *call)
{
    if (has_another_tool())
        return explain_other_tool(call);
    if (pool)
        return 0;
    learn_functions();
    /* An event of ours would do, but could land in the job's stream capture, and break it. */
    rocm_gpu.advice = "HIP reports work only once its stream is synchronised or records an event: "
                      "call torch.cuda.synchronize() or the like before waiting for the capture. "
                      "Raise SIDETRACE_GPU_WAIT for work that runs long.";
    roctracer_properties_t properties = {.buffer_size = ROCM_BUFFER_SIZE,
                                         .buffer_callback_fun = roctracer_read_buffer};
    roctracer_status_t status = roctracer.roctracer_open_pool_expl(&properties, &pool);
    return status ? explain_status(call, "open a pool", status) : 0;
}

/* Others are not sure to give a record, or wait for their work and so have it reported. */
static uint64_t due_transfer(uint32_t function, const hip_api_data_t *call)
{
    if (function == HIP_API_ID_hipMemsetAsync)
        return call->args.hipMemsetAsync.sizeBytes > 0 ? SIDETRACE_GPU_MEMSET : 0;
    if (function != HIP_API_ID_hipMemcpyAsync || call->args.hipMemcpyAsync.sizeBytes == 0)
        return 0;
    hipMemcpyKind kind = call->args.hipMemcpyAsync.kind;
    return kind == hipMemcpyHostToHost || kind == hipMemcpyDefault ? 0 : SIDETRACE_GPU_MEMCPY;
}

/* roctracer does not pass on results, so a launch that failed is awaited like any other. */
static void on_call(uint32_t domain, uint32_t id, const void *data, void *context)
{
    (void)domain, (void)context;
    const hip_api_data_t *details = data;
    struct gpu_call call = rocm_call(functions[id], id, details->correlation_id);
    if (details->phase != ACTIVITY_API_PHASE_ENTER) {
        gpu_call_exit(&rocm_gpu, &call, true);
        return;
    }
    shapes_note(id, details);
    call.due_transfer = due_transfer(id, details);
    gpu_call_enter(&rocm_gpu, &call);
}

static bool is_watched(enum gpu_role role, enum gpu_watch calls)
{
    return calls != WATCH_NOTHING && role >= (calls == WATCH_ALL ? ROLE_PLAIN : ROLE_QUEUES);
}

static int watch(enum gpu_watch calls, struct sidetrace_source_call *call)
{
    if (has_another_tool()) /* the callbacks are its own now */
        return explain_other_tool(call);
    int err = 0;
    for (uint32_t id = 0; id < COUNT_OF(functions); id++) {
        bool is_on = is_watched(functions[id].role, calls);
        if (is_on == is_watched(functions[id].role, watching))
            continue;
        roctracer_status_t status =
            is_on
                ? roctracer.roctracer_enable_op_callback(ACTIVITY_DOMAIN_HIP_API, id, on_call, NULL)
                : roctracer.roctracer_disable_op_callback(ACTIVITY_DOMAIN_HIP_API, id);
        /* HIP may have more functions than roctracer knows. */
        if (status && status != ROCTRACER_STATUS_ERROR_INVALID_ARGUMENT)
            err = explain_status(call, "switch HIP's callbacks", status);
    }
    watching = calls;
    return err;
}

static int trace(uint64_t activities, struct sidetrace_source_call *call)
{
    bool is_wanted = (activities & ROCM_WORK) != 0;
    if (is_wanted == is_work_enabled)
        return 0;
    if (has_another_tool())
        return explain_other_tool(call);
    is_work_enabled = is_wanted;
    for (size_t at = 0; at < COUNT_OF(kinds_of_work); at++) {
        hip_op_id_t kind = kinds_of_work[at];
        roctracer_status_t status =
            is_wanted
                ? roctracer.roctracer_enable_op_activity_expl(ACTIVITY_DOMAIN_HIP_OPS, kind, pool)
                : roctracer.roctracer_disable_op_activity(ACTIVITY_DOMAIN_HIP_OPS, kind);
        if (status)
            return explain_status(call, "switch the tracing of work", status);
    }
    return 0;
}

static void collect(bool is_last)
{
    (void)is_last;
    roctracer.roctracer_flush_activity_expl(pool);
}

static void detach(struct sidetrace_source_call *call)
{
    (void)call;
}

const struct gpu_vendor roctracer_vendor = {NULL, attach, watch, trace, collect, NULL, detach};
