/* libroctracer64.so. As with AMD's, work is reported only if tracing is on when it finishes. */
#include "fake.h"

#include <roctracer/roctracer_hip.h>

enum { FUNCTIONS = HIP_API_ID_LAST - 10 }; /* it is older than HIP */

static _Atomic roctracer_rtapi_callback_t callbacks[FUNCTIONS];
static _Atomic bool enabled[HIP_OP_ID_NUMBER];
static _Atomic uint64_t last_correlation;
static roctracer_pool_t *_Atomic default_pool;

/* Guards the pool. Records grow from its start, and names from its end. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static roctracer_properties_t pool;
static char *buffer, *records_end, *names_begin;

static void describe(const struct work *work, uint32_t id, hip_api_data_t *data)
{
    if (id == HIP_API_ID_hipLaunchKernel) {
        data->args.hipLaunchKernel.numBlocks = (dim3){work->blocks, 2, 1};
        data->args.hipLaunchKernel.dimBlocks = (dim3){work->threads, 1, 1};
        data->args.hipLaunchKernel.sharedMemBytes = work->shared_memory;
    } else if (id == HIP_API_ID_hipModuleLaunchKernel) {
        data->args.hipModuleLaunchKernel =
            (__typeof__(data->args.hipModuleLaunchKernel)){.gridDimX = work->blocks,
                                                           .gridDimY = 2,
                                                           .gridDimZ = 1,
                                                           .blockDimX = work->threads,
                                                           .blockDimY = 1,
                                                           .blockDimZ = 1,
                                                           .sharedMemBytes = work->shared_memory};
    } else if (id == HIP_API_ID_hipExtModuleLaunchKernel) {
        data->args.hipExtModuleLaunchKernel = (__typeof__(data->args.hipExtModuleLaunchKernel)){
            .globalWorkSizeX = work->blocks * work->threads - 1,
            .globalWorkSizeY = 2,
            .globalWorkSizeZ = 1,
            .localWorkSizeX = work->threads,
            .localWorkSizeY = 1,
            .localWorkSizeZ = 1,
            .sharedMemBytes = work->shared_memory};
    } else if (id == HIP_API_ID_hipMemcpyAsync) {
        static const hipMemcpyKind kinds[] = {[NO_WORK] = hipMemcpyHostToHost,
                                              [TO_DEVICE] = hipMemcpyHostToDevice,
                                              [TO_HOST] = hipMemcpyDeviceToHost,
                                              [ON_DEVICE] = hipMemcpyDeviceToDevice};
        data->args.hipMemcpyAsync.kind = kinds[work->kind];
        data->args.hipMemcpyAsync.sizeBytes = work->bytes;
    } else if (id == HIP_API_ID_hipMemsetAsync) {
        data->args.hipMemsetAsync.sizeBytes = work->bytes;
    }
}

static void call(struct work *work, bool is_entry)
{
    uint32_t id = hipApiIdByName(work->function);
    REQUIRE(id != HIP_API_ID_NONE && id < FUNCTIONS);
    roctracer_rtapi_callback_t callback = callbacks[id];
    if (!callback || (!is_entry && !work->correlation))
        return;
    if (is_entry)
        work->correlation = ++last_correlation;
    hip_api_data_t data = {.correlation_id = work->correlation,
                           .phase = is_entry ? ACTIVITY_API_PHASE_ENTER : ACTIVITY_API_PHASE_EXIT};
    describe(work, id, &data);
    callback(ACTIVITY_DOMAIN_HIP_API, id, &data, NULL);
}

static hip_op_id_t op_of(const struct work *work)
{
    return work->kind == KERNEL ? HIP_OP_ID_DISPATCH : HIP_OP_ID_COPY;
}

static void queue(struct work *work)
{
    work->is_traced = enabled[op_of(work)];
}

static void *deliver(void *unused)
{
    if (records_end > buffer)
        pool.buffer_callback_fun(buffer, records_end, pool.buffer_callback_arg);
    memset(buffer, 0xdd, pool.buffer_size);
    records_end = buffer;
    names_begin = buffer + pool.buffer_size;
    return unused;
}

static void finish(const struct work *work)
{
    static const activity_kind_t kinds[] = {[KERNEL] = 0x11f0,
                                            [TO_HOST] = 0x11f3,
                                            [TO_DEVICE] = 0x11f4,
                                            [ON_DEVICE] = 0x11f5,
                                            [FILL] = 0x1207};
    if (!work->is_traced || !enabled[HIP_OP_ID_DISPATCH] || !enabled[op_of(work)])
        return;
    roctracer_record_t record = {.domain = ACTIVITY_DOMAIN_HIP_OPS,
                                 .kind = kinds[work->kind],
                                 .op = op_of(work),
                                 .correlation_id = work->correlation,
                                 .begin_ns = work->begin,
                                 .end_ns = work->end,
                                 .device_id = NODE_OF(work->device),
                                 .queue_id = work->queue,
                                 .bytes = work->bytes};
    size_t name_size = work->kernel ? strlen(work->kernel) + 1 : 0;
    pthread_mutex_lock(&lock);
    if (records_end + sizeof record + name_size > names_begin)
        fake_run_elsewhere(deliver);
    if (work->kernel)
        record.kernel_name = memcpy(names_begin -= name_size, work->kernel, name_size);
    records_end = mempcpy(records_end, &record, sizeof record);
    pthread_mutex_unlock(&lock);
}

static void engage(activity_domain_t domain, activity_domain_t expected)
{
    static const struct tracer tracer = {call, queue, finish, .follows_batches = true};
    fake_refuse_children();
    REQUIRE(fake_is_initialised() && domain == expected);
    fake_set_tracer(&tracer);
}

roctracer_status_t roctracer_enable_op_callback(activity_domain_t domain, uint32_t op,
                                                activity_rtapi_callback_t callback, void *arg)
{
    (void)arg;
    engage(domain, ACTIVITY_DOMAIN_HIP_API);
    REQUIRE(!default_pool); /* it would take the other tool's callback away */
    if (op >= FUNCTIONS)
        return ROCTRACER_STATUS_ERROR_INVALID_ARGUMENT;
    callbacks[op] = callback;
    return ROCTRACER_STATUS_SUCCESS;
}

roctracer_status_t roctracer_disable_op_callback(activity_domain_t domain, uint32_t op)
{
    return roctracer_enable_op_callback(domain, op, NULL, NULL);
}

roctracer_status_t roctracer_enable_op_activity_expl(activity_domain_t domain, uint32_t op,
                                                     roctracer_pool_t *chosen)
{
    engage(domain, ACTIVITY_DOMAIN_HIP_OPS);
    REQUIRE(chosen == &pool && op < HIP_OP_ID_NUMBER && !default_pool);
    enabled[op] = true;
    return ROCTRACER_STATUS_SUCCESS;
}

roctracer_status_t roctracer_disable_op_activity(activity_domain_t domain, uint32_t op)
{
    engage(domain, ACTIVITY_DOMAIN_HIP_OPS);
    REQUIRE(op < HIP_OP_ID_NUMBER && !default_pool);
    enabled[op] = false;
    return ROCTRACER_STATUS_SUCCESS;
}

roctracer_status_t roctracer_open_pool_expl(const roctracer_properties_t *properties,
                                            roctracer_pool_t **opened)
{
    REQUIRE(!buffer && opened && properties->buffer_callback_fun && !properties->alloc_fun);
    pool = *properties;
    buffer = records_end = malloc(pool.buffer_size);
    names_begin = buffer + pool.buffer_size;
    *opened = &pool;
    return ROCTRACER_STATUS_SUCCESS;
}

roctracer_status_t roctracer_flush_activity_expl(roctracer_pool_t *chosen)
{
    fake_refuse_children();
    REQUIRE(chosen == &pool);
    pthread_mutex_lock(&lock);
    fake_run_elsewhere(deliver);
    pthread_mutex_unlock(&lock);
    return ROCTRACER_STATUS_SUCCESS;
}

roctracer_pool_t *roctracer_default_pool(void)
{
    fake_refuse_children();
    return default_pool;
}

roctracer_status_t roctracer_next_record(const activity_record_t *record,
                                         const activity_record_t **next)
{
    *next = record + 1;
    return ROCTRACER_STATUS_SUCCESS;
}

roctracer_status_t roctracer_get_timestamp(roctracer_timestamp_t *timestamp)
{
    *timestamp = fake_clock_at(fake_host_ns());
    return ROCTRACER_STATUS_SUCCESS;
}

const char *roctracer_op_string(uint32_t domain, uint32_t op, uint32_t kind)
{
    (void)kind;
    REQUIRE(domain == ACTIVITY_DOMAIN_HIP_API);
    return hip_api_name(op);
}

/* What Kineto does when torch.profiler first runs. */
void fake_start_kineto(void)
{
    default_pool = malloc(1);
    for (size_t id = 0; id < FUNCTIONS; id++)
        callbacks[id] = NULL;
}

int fake_traces_work(void)
{
    return enabled[HIP_OP_ID_DISPATCH] || enabled[HIP_OP_ID_COPY];
}

int fake_watched_functions(void)
{
    int count = 0;
    for (size_t id = 0; id < FUNCTIONS; id++)
        count += callbacks[id] != NULL;
    return count;
}
