/* librocprofiler-sdk.so. As with AMD's, tools join only while it starts, and whether work is
 * reported is settled when it is queued. */
#include "fake.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include "sources/rocprofiler/sdk.h"

#define AGENT_OF(node) ((rocprofiler_agent_id_t){7700 + (node)})

static const char *const functions[] = {"hipGetDevice",
                                        "hipMalloc",
                                        "hipDeviceSynchronize",
                                        "hipGetDevicePropertiesR0600",
                                        "hipLaunchKernel",
                                        "hipModuleLaunchKernel",
                                        "hipExtModuleLaunchKernel",
                                        "hipGraphLaunch",
                                        "hipMemcpyAsync",
                                        "hipMemcpyWithStream",
                                        "hipMemsetAsync",
                                        "hipStreamIsCapturing",
                                        "hipStreamWaitEvent",
                                        "hipStreamGetCaptureInfo_v2",
                                        "hipExtLaunchKernel",
                                        "hipEventDestroy"};

static struct context {
    _Atomic bool is_active;
    rocprofiler_callback_tracing_cb_t on_call, on_symbol;
    bool functions[COUNT_OF(functions)];
    bool kinds[ROCPROFILER_BUFFER_TRACING_LAST];
} contexts[8];
static size_t context_count;

static rocprofiler_tool_configure_result_t *tools[4];
static size_t tool_count;
static _Atomic int start_status;
static _Atomic bool is_freed;
static pid_t owner;
static _Atomic uint64_t last_correlation, last_kernel, to_drop;

union record {
    rocprofiler_buffer_tracing_kernel_dispatch_record_t dispatch;
#ifdef SDK_HAS_COPIES
    sdk_copy_record copy;
#endif
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the buffer */
static struct {
    rocprofiler_context_id_t context;
    rocprofiler_buffer_tracing_cb_t callback;
    union record *records;
    size_t count, watermark;
    uint64_t dropped; /* never reset */
} buffer;

static void check_use(void)
{
    REQUIRE(owner == getpid() && !is_freed);
}

static struct context *context_of(rocprofiler_context_id_t id)
{
    check_use();
    REQUIRE(id.handle >= 1 && id.handle <= context_count);
    return &contexts[id.handle - 1];
}

static void call(struct work *work, bool is_entry)
{
    size_t id = 0;
    while (strcmp(functions[id], work->function) != 0)
        REQUIRE(++id < COUNT_OF(functions));
    static _Thread_local struct context *entered;
    if (is_entry) {
        work->correlation = ++last_correlation;
        entered = NULL;
        for (struct context *context = contexts; context < contexts + context_count; context++)
            if (context->is_active && context->functions[id])
                entered = context;
    }
    rocprofiler_callback_tracing_hip_api_data_t data = {.size = sizeof data};
    data.retval.hipError_t_retval = is_entry || work->fails ? hipErrorInvalidValue : hipSuccess;
    if (entered)
        entered->on_call(
            (rocprofiler_callback_tracing_record_t){
                .correlation_id.internal = work->correlation,
                .kind = ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API,
                .operation = (int)id,
                .phase =
                    is_entry ? ROCPROFILER_CALLBACK_PHASE_ENTER : ROCPROFILER_CALLBACK_PHASE_EXIT,
                .payload = &data},
            &(rocprofiler_user_data_t){0}, NULL);
}

/* Each launch loads its kernel afresh, and unloads it before its record is delivered. */
static void load_kernel(struct work *work)
{
    char *name;
    const char *kernel = work->kind == FILL ? "__amd_rocclr_fillBufferAligned" : work->kernel;
    REQUIRE(asprintf(&name, "%s.kd", kernel) > 0);
    rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t symbol = {
        .size = sizeof symbol,
        .kernel_id = work->kernel_id,
        .kernel_name = name,
        .arch_vgpr_count = 24,
        .accum_vgpr_count = 8};
    rocprofiler_callback_tracing_record_t record = {
        .kind = ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT,
        .operation = ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER,
        .payload = &symbol};
    for (record.phase = ROCPROFILER_CALLBACK_PHASE_LOAD;
         record.phase <= ROCPROFILER_CALLBACK_PHASE_UNLOAD; record.phase++)
        for (struct context *context = contexts; context < contexts + context_count; context++)
            if (context->is_active && context->on_symbol)
                context->on_symbol(record, &(rocprofiler_user_data_t){0}, NULL);
    free(memset(name, '?', strlen(name)));
}

static rocprofiler_buffer_tracing_kind_t kind_of(const struct work *work)
{
    return work->kind == KERNEL || work->kind == FILL ? ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH
                                                      : ROCPROFILER_BUFFER_TRACING_MEMORY_COPY;
}

static void queue(struct work *work)
{
    work->kernel_id = ++last_kernel;
    if (work->kernel || work->kind == FILL)
        load_kernel(work);
    for (struct context *context = contexts; context < contexts + context_count; context++)
        work->is_traced |= context->is_active && context->kinds[kind_of(work)];
}

static void *deliver(void *unused)
{
    rocprofiler_record_header_t headers[buffer.count + 1], *pointers[buffer.count + 1];
    for (size_t at = 0; at < buffer.count; at++) {
        headers[at] = (rocprofiler_record_header_t){.category = ROCPROFILER_BUFFER_CATEGORY_TRACING,
                                                    .kind = buffer.records[at].dispatch.kind,
                                                    .payload = &buffer.records[at]};
        pointers[at] = &headers[at];
    }
    if (buffer.count > 0)
        buffer.callback(buffer.context, (rocprofiler_buffer_id_t){1}, pointers, buffer.count, NULL,
                        buffer.dropped);
    buffer.count = 0;
    return unused;
}

static union record record_of(const struct work *work)
{
    rocprofiler_agent_id_t gpu = AGENT_OF(NODE_OF(work->device));
#ifdef SDK_HAS_COPIES
    static const rocprofiler_memory_copy_operation_t operations[] = {
        [TO_DEVICE] = ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE,
        [TO_HOST] = ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST,
        [ON_DEVICE] = ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE};
    if (kind_of(work) == ROCPROFILER_BUFFER_TRACING_MEMORY_COPY)
        return (union record){.copy = {.size = sizeof(sdk_copy_record),
                                       .kind = kind_of(work),
                                       .operation = operations[work->kind],
                                       .correlation_id.internal = work->correlation,
                                       .start_timestamp = work->begin,
                                       .end_timestamp = work->end,
                                       .src_agent_id = work->kind == TO_DEVICE ? AGENT_OF(0) : gpu,
                                       .dst_agent_id = work->kind == TO_HOST ? AGENT_OF(0) : gpu,
                                       .bytes = work->bytes}};
#endif
    return (union record){
        .dispatch = {.size = sizeof(rocprofiler_buffer_tracing_kernel_dispatch_record_t),
                     .kind = kind_of(work),
                     .operation = ROCPROFILER_KERNEL_DISPATCH_COMPLETE,
                     .correlation_id.internal = work->correlation,
                     .start_timestamp = work->begin,
                     .end_timestamp = work->end,
                     .dispatch_info = {.size = sizeof(rocprofiler_kernel_dispatch_info_t),
                                       .agent_id = gpu,
                                       .queue_id = {work->queue},
                                       .kernel_id = work->kernel_id,
                                       .group_segment_size = work->shared_memory,
                                       .workgroup_size = {work->threads, 1, 1},
                                       .grid_size = {work->blocks * work->threads - 1, 2, 1}}}};
}

static void finish(const struct work *work)
{
    pthread_mutex_lock(&lock);
    if (work->is_traced && to_drop > 0) {
        to_drop--;
        buffer.dropped++;
    } else if (work->is_traced && !is_freed) {
        buffer.records[buffer.count++] = record_of(work);
        if (buffer.count * sizeof(union record) >= buffer.watermark)
            fake_run_elsewhere(deliver);
    }
    pthread_mutex_unlock(&lock);
}

/* AMD's runs at exit. */
void fake_finalise(void)
{
    for (size_t at = 0; at < context_count; at++)
        contexts[at].is_active = false;
    for (size_t at = 0; at < tool_count && !is_freed; at++)
        if (tools[at]->finalize)
            tools[at]->finalize(tools[at]->tool_data);
    is_freed = true;
}

static void ask_tool(rocprofiler_configure_func_t configure)
{
    const char *version = getenv("FAKE_SDK_VERSION");
    rocprofiler_client_id_t id = {.size = sizeof id, .handle = tool_count};
    tools[tool_count] =
        configure(version ? strtoul(version, NULL, 10) : ROCPROFILER_VERSION, "", tool_count, &id);
    tool_count += tools[tool_count] != NULL;
}

/* Once one tool is in sight, every loaded library is searched for more. */
static void ask_other_tools(rocprofiler_configure_func_t forced)
{
    struct link_map *library;
    REQUIRE(dlsym(RTLD_DEFAULT, "rocprofiler_configure"));
    REQUIRE(dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, (void *)&library) == 0);
    while ((library = library->l_next)) {
        void *handle = dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD);
        void *configure = handle ? dlsym(handle, "rocprofiler_configure") : NULL;
        if (configure && configure != forced)
            ask_tool(configure);
    }
}

rocprofiler_status_t rocprofiler_force_configure(rocprofiler_configure_func_t configure)
{
    static const struct tracer tracer = {call, queue, finish, .follows_batches = false};
    if (start_status != 0)
        return ROCPROFILER_STATUS_ERROR_CONFIGURATION_LOCKED;
    REQUIRE(!fake_is_initialised());
    owner = getpid();
    start_status = -1;
    ask_tool(configure);
    ask_other_tools(configure);
    for (size_t at = 0; at < tool_count; at++)
        tools[at]->initialize(NULL, tools[at]->tool_data);
    start_status = 1;
    atexit(fake_finalise);
    if (context_count > 0)
        fake_set_tracer(&tracer);
    return ROCPROFILER_STATUS_SUCCESS;
}

rocprofiler_status_t rocprofiler_is_initialized(int *status)
{
    *status = start_status;
    return ROCPROFILER_STATUS_SUCCESS;
}

rocprofiler_status_t rocprofiler_create_context(rocprofiler_context_id_t *id)
{
    REQUIRE(start_status == -1 && id->handle == 0 && context_count < COUNT_OF(contexts));
    id->handle = ++context_count;
    return ROCPROFILER_STATUS_SUCCESS;
}

rocprofiler_status_t rocprofiler_start_context(rocprofiler_context_id_t id)
{
    context_of(id)->is_active = true;
    return ROCPROFILER_STATUS_SUCCESS;
}

rocprofiler_status_t rocprofiler_stop_context(rocprofiler_context_id_t id)
{
    bool was_active = context_of(id)->is_active;
    context_of(id)->is_active = false;
    return was_active ? ROCPROFILER_STATUS_SUCCESS : ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_FOUND;
}

rocprofiler_status_t rocprofiler_configure_callback_tracing_service(
    rocprofiler_context_id_t id, rocprofiler_callback_tracing_kind_t kind,
    const rocprofiler_tracing_operation_t *operations, size_t count,
    rocprofiler_callback_tracing_cb_t callback, void *data)
{
    (void)data;
    REQUIRE(start_status == -1 && count > 0);
    if (kind == ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT) {
        REQUIRE(count == 1 && *operations == ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER);
        context_of(id)->on_symbol = callback;
        return ROCPROFILER_STATUS_SUCCESS;
    }
    REQUIRE(kind == ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API && !context_of(id)->on_call);
    context_of(id)->on_call = callback;
    for (size_t at = 0; at < count; at++) {
        REQUIRE((size_t)operations[at] < COUNT_OF(functions));
        context_of(id)->functions[operations[at]] = true;
    }
    return ROCPROFILER_STATUS_SUCCESS;
}

rocprofiler_status_t rocprofiler_create_buffer(rocprofiler_context_id_t context, size_t size,
                                               size_t watermark, rocprofiler_buffer_policy_t policy,
                                               rocprofiler_buffer_tracing_cb_t callback, void *data,
                                               rocprofiler_buffer_id_t *id)
{
    (void)data;
    REQUIRE(start_status == -1 && !buffer.records && watermark + sizeof(union record) <= size);
    REQUIRE(policy == ROCPROFILER_BUFFER_POLICY_LOSSLESS); /* AMD's other breaks when flushed */
    if (getenv("FAKE_SDK_NO_BUFFER"))
        return ROCPROFILER_STATUS_ERROR_OUT_OF_RESOURCES;
    buffer.context = context;
    buffer.callback = callback;
    buffer.records = malloc(size);
    buffer.watermark = watermark;
    id->handle = 1;
    return ROCPROFILER_STATUS_SUCCESS;
}

rocprofiler_status_t rocprofiler_configure_buffer_tracing_service(
    rocprofiler_context_id_t id, rocprofiler_buffer_tracing_kind_t kind,
    const rocprofiler_tracing_operation_t *operations, size_t count, rocprofiler_buffer_id_t chosen)
{
    REQUIRE(start_status == -1 && chosen.handle == 1 && id.handle == buffer.context.handle);
    REQUIRE(!operations && count == 0);
    context_of(id)->kinds[kind] = true;
    return ROCPROFILER_STATUS_SUCCESS;
}

rocprofiler_status_t rocprofiler_flush_buffer(rocprofiler_buffer_id_t id)
{
    check_use();
    REQUIRE(id.handle == 1);
    pthread_mutex_lock(&lock);
    fake_run_elsewhere(deliver);
    pthread_mutex_unlock(&lock);
    return ROCPROFILER_STATUS_SUCCESS;
}

rocprofiler_status_t rocprofiler_get_timestamp(rocprofiler_timestamp_t *now)
{
    *now = fake_clock_at(fake_host_ns());
    return ROCPROFILER_STATUS_SUCCESS;
}

rocprofiler_status_t
rocprofiler_query_available_agents(rocprofiler_agent_version_t version,
                                   rocprofiler_query_available_agents_cb_t callback, size_t size,
                                   void *data)
{
    REQUIRE(version == ROCPROFILER_AGENT_INFO_VERSION_0 && size <= sizeof(rocprofiler_agent_v0_t));
    rocprofiler_agent_v0_t agents[NODES];
    const void *pointers[NODES];
    for (uint32_t node = 0; node < NODES; node++) {
        agents[node] = (rocprofiler_agent_v0_t){
            .size = sizeof *agents,
            .id = AGENT_OF(node),
            .type = node < 2 ? ROCPROFILER_AGENT_TYPE_CPU : ROCPROFILER_AGENT_TYPE_GPU,
            .node_id = node,
            .logical_node_type_id = (int)(node < 2 ? node : node - 2)};
        pointers[node] = &agents[node];
    }
    return callback(version, pointers, NODES, data);
}

rocprofiler_status_t
rocprofiler_query_callback_tracing_kind_operation_name(rocprofiler_callback_tracing_kind_t kind,
                                                       rocprofiler_tracing_operation_t id,
                                                       const char **name, uint64_t *length)
{
    REQUIRE(kind == ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API);
    if ((size_t)id >= COUNT_OF(functions))
        return ROCPROFILER_STATUS_ERROR_OPERATION_NOT_FOUND;
    *name = functions[id];
    *length = strlen(*name);
    return ROCPROFILER_STATUS_SUCCESS;
}

void fake_drop(int records)
{
    to_drop = records;
}

int fake_has_copies(void)
{
#ifdef SDK_HAS_COPIES
    return true;
#else
    return false;
#endif
}

int fake_traces_work(void)
{
    return buffer.records && contexts[buffer.context.handle - 1].is_active;
}

int fake_watched_functions(void)
{
    int count = 0;
    for (struct context *context = contexts; context < contexts + context_count; context++)
        for (size_t id = 0; id < COUNT_OF(functions); id++)
            count += context->is_active && context->functions[id];
    return count;
}
