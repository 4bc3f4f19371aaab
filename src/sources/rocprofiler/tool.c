/* Joins the SDK as it starts, which is the only time that contexts can be made. See entry/entry.c.
 */
#include "sources/rocprofiler/tool.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

#include "runtime/hooks.h"

#define ENTRY_LIBRARY "libsidetrace-rocprofiler.so"

enum tool_state { NOT_ASKED, REFUSED, JOINED };

/* Sequentially consistent. Its store publishes `sdk`, `functions` and `refusal`. */
static _Atomic enum tool_state tool_state;
static struct sidetrace_source_call refusal;
static struct rocm_function functions[ROCM_MAX_FUNCTIONS];

/* Guards `is_finalised`, and is read-held around calls into the SDK. Readers never wait for it. */
static pthread_rwlock_t life_lock = PTHREAD_RWLOCK_INITIALIZER;
static bool is_finalised;
static bool is_inherited; /* the SDK's threads stayed in the parent */

static void on_call(rocprofiler_callback_tracing_record_t record, rocprofiler_user_data_t *unused,
                    void *context)
{
    (void)unused, (void)context;
    if (is_inherited || (uint32_t)record.operation >= COUNT_OF(functions))
        return;
    /* The result follows a union of all arguments, whose size may change with the release. */
    const rocprofiler_callback_tracing_hip_api_data_t *data = record.payload;
    bool is_entry = record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER;
    bool has_failed =
        !is_entry && data->size == sizeof *data && data->retval.hipError_t_retval != hipSuccess;
    struct gpu_call call = rocm_call(functions[record.operation], (uint32_t)record.operation,
                                     record.correlation_id.internal);
    if (is_entry)
        gpu_call_enter(&rocm_gpu, &call);
    else
        gpu_call_exit(&rocm_gpu, &call, !has_failed);
}

static void on_symbol(rocprofiler_callback_tracing_record_t record, rocprofiler_user_data_t *unused,
                      void *context)
{
    (void)unused, (void)context;
    KEEP_ERRNO();
    if (!is_inherited && record.phase == ROCPROFILER_CALLBACK_PHASE_LOAD)
        sdk_note_kernel(record.payload);
}

static void learn_functions(void)
{
    for (int id = 0; id < (int)COUNT_OF(functions); id++) {
        const char *name = NULL;
        uint64_t length;
        if (sdk.rocprofiler_query_callback_tracing_kind_operation_name(
                ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API, id, &name, &length) != 0 ||
            !name)
            return;
        functions[id] = rocm_function_named(name);
    }
}

static rocprofiler_status_t make_call_context(rocprofiler_context_id_t *context, bool is_plain)
{
    rocprofiler_tracing_operation_t ids[COUNT_OF(functions)];
    size_t count = 0;
    for (int id = 0; id < (int)COUNT_OF(functions); id++)
        if (is_plain ? functions[id].role == ROLE_PLAIN : functions[id].role >= ROLE_QUEUES)
            ids[count++] = id;
    if (count == 0) /* which would mean all of them */
        return ROCPROFILER_STATUS_ERROR_OPERATION_NOT_FOUND;
    rocprofiler_status_t status = sdk.rocprofiler_create_context(context);
    return status ? status
                  : sdk.rocprofiler_configure_callback_tracing_service(
                        *context, ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API, ids, count, on_call,
                        NULL);
}

static rocprofiler_status_t add_service(rocprofiler_buffer_tracing_kind_t kind)
{
    return sdk.rocprofiler_configure_buffer_tracing_service(sdk.work, kind, NULL, 0, sdk.buffer);
}

/* DISCARD gets only one half of the double buffer, and so loses every other flush uncounted.
 * LOSSLESS holds up the runtime's completion thread for at most one sdk_read_buffer. */
static rocprofiler_status_t make_work_context(void)
{
    rocprofiler_status_t status = sdk.rocprofiler_create_context(&sdk.work);
    if (!status)
        status = sdk.rocprofiler_create_buffer(sdk.work, ROCM_BUFFER_SIZE, ROCM_BUFFER_SIZE / 2,
                                               ROCPROFILER_BUFFER_POLICY_LOSSLESS, sdk_read_buffer,
                                               NULL, &sdk.buffer);
    if (!status)
        status = add_service(ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH);
#ifdef SDK_HAS_COPIES
    if (!status)
        status = add_service(ROCPROFILER_BUFFER_TRACING_MEMORY_COPY);
#endif
    return status;
}

/* The one context that runs between captures. It is called only as code is loaded. */
static rocprofiler_status_t start_symbol_context(void)
{
    rocprofiler_context_id_t context = {0};
    rocprofiler_tracing_operation_t id = ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER;
    rocprofiler_status_t status = sdk.rocprofiler_create_context(&context);
    if (!status)
        status = sdk.rocprofiler_configure_callback_tracing_service(
            context, ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT, &id, 1, on_symbol, NULL);
    return status ? status : sdk.rocprofiler_start_context(context);
}

static int initialise(rocprofiler_client_finalize_t finalise_now, void *context)
{
    (void)finalise_now, (void)context;
    KEEP_ERRNO();
    learn_functions();
    rocprofiler_status_t status;
    if ((status = sdk_learn_agents()) || (status = make_call_context(&sdk.launches, false)) ||
        (status = make_call_context(&sdk.plain_calls, true)) || (status = make_work_context()) ||
        (status = start_symbol_context()))
        gpu_explain(&refusal, "failed",
                    "rocprofiler-sdk refused to set up tracing, with status %d.", status);
    atomic_store(&tool_state, status ? REFUSED : JOINED);
    return status ? -1 : 0;
}

/* The SDK frees itself after this, from an exit handler that may run before ours. */
static void finalise(void *context)
{
    (void)context;
    if (is_inherited)
        return;
    pthread_rwlock_wrlock(&life_lock);
    is_finalised = true;
    pthread_rwlock_unlock(&life_lock);
    if (rocprofiler_has_tool())
        sdk.rocprofiler_flush_buffer(sdk.buffer);
}

#define SDK_SYMBOL(function) LIBRARY_SYMBOL(sdk, function)

static rocprofiler_tool_configure_result_t *configure(uint32_t version, const char *version_text,
                                                      uint32_t priority,
                                                      rocprofiler_client_id_t *id)
{
    (void)version_text, (void)priority;
    KEEP_ERRNO();
    static rocprofiler_tool_configure_result_t result = {sizeof result, initialise, finalise, NULL};
    const struct library_symbol symbols[] = {SDK_FUNCTIONS(SDK_SYMBOL)};
    if (atomic_load(&tool_state) != NOT_ASKED)
        return NULL;
    void *library = library_loaded(ROCM_ROCPROFILER);
    const char *missing = library ? library_bind(library, symbols, COUNT_OF(symbols)) : "its name";
    if (version / 10000 != ROCPROFILER_VERSION_MAJOR) {
        gpu_explain(&refusal, "unsupported",
                    "The job uses rocprofiler-sdk %u.%u. Only 1.x, from ROCm 7.0, is supported.",
                    version / 10000, version / 100 % 100);
    } else if (missing) {
        gpu_explain(&refusal, "unsupported", "The job's " ROCM_ROCPROFILER " lacks %s.", missing);
    } else {
        id->name = "sidetrace";
        return &result;
    }
    atomic_store(&tool_state, REFUSED);
    return NULL;
}

bool rocprofiler_has_tool(void)
{
    return atomic_load(&tool_state) == JOINED;
}

bool rocprofiler_explain_start(struct sidetrace_source_call *call)
{
    if (atomic_load(&tool_state) == REFUSED) {
        gpu_explain(call, refusal.reason, "%s", refusal.message);
        return true;
    }
    LIBRARY_MEMBER(rocprofiler_is_initialized)
    const struct library_symbol symbol = {"rocprofiler_is_initialized",
                                          (void *)&rocprofiler_is_initialized};
    void *library = library_loaded(ROCM_ROCPROFILER);
    int has_started = 0;
    if (library && !library_bind(library, &symbol, 1))
        rocprofiler_is_initialized(&has_started);
    if (has_started)
        gpu_explain(call, "too_late",
                    "rocprofiler-sdk takes tools only as it starts, and it started without "
                    "sidetrace. Use `sidetrace run`, or import sidetrace before torch.");
    return has_started != 0;
}

bool tool_enter(void)
{
    if (is_inherited || pthread_rwlock_tryrdlock(&life_lock) != 0)
        return false;
    if (!is_finalised)
        return true;
    tool_leave();
    return false;
}

void tool_leave(void)
{
    pthread_rwlock_unlock(&life_lock);
}

static void note_fork(void)
{
    is_inherited = atomic_load(&tool_state) != NOT_ASKED;
}

/* The entry library is installed beside this one. Without it, the SDK never asks. */
__attribute__((constructor)) static void offer_tool(void)
{
    KEEP_ERRNO();
    hooks_set_fork(FORK_ROCPROFILER, note_fork);
    Dl_info own;
    const char *slash = dladdr(&sdk, &own) ? strrchr(own.dli_fname, '/') : NULL;
    if (!slash)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/" ENTRY_LIBRARY, (int)(slash - own.dli_fname), own.dli_fname);
    void *entry = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    void *slot = entry ? dlsym(entry, "sidetrace_private_configure") : NULL;
    if (slot)
        *(rocprofiler_configure_func_t *)slot = configure;
    else
        dlerror(); /* so that the job does not take it for its own */
}
