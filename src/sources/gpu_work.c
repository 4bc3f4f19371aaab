/* Turns finished work into records, with the arguments that Kineto gives it. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "capture/sink.h"
#include "record/names.h"
#include "runtime/lock.h"
#include "sources/gpu_internal.h"

/* A time further than this from the capture is a broken record, which would stretch the trace. */
#define LARGEST_DRIFT_NS SECOND
enum { MAX_ARGS = 12, TRIPLE_SIZE = 40 };

sidetrace_name gpu_keys[GPU_KEYS];

static char *(*demangle)(const char *name, char *out, size_t *length, int *status);

static void intern_keys(void)
{
    static const char *const texts[GPU_KEYS] = {"cbid",
                                                "correlation",
                                                LAUNCH_FLOW,
                                                "context",
                                                "registers per thread",
                                                "shared memory",
                                                "blocks per SM",
                                                "warps per SM",
                                                "grid",
                                                "block",
                                                "est. achieved occupancy %",
                                                "graph id",
                                                "graph node id",
                                                "bytes",
                                                "memory bandwidth (GB/s)"};
    for (size_t key = 0; key < GPU_KEYS; key++)
        gpu_keys[key] = sidetrace_intern(texts[key]);
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY);
    void *function = dlsym(library ? library : RTLD_DEFAULT, "__cxa_demangle");
    memcpy((void *)&demangle, (void *)&function, sizeof function);
}

void gpu_intern_keys(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, intern_keys);
}

bool gpu_begin_batch(struct gpu *gpu)
{
    lock_take(&gpu->work_lock);
    if (!gpu->sink) {
        lock_give(&gpu->work_lock);
        return false;
    }
    lock_take(&gpu->sink->lock);
    gpu->batch_ns = monotonic_ns();
    return true;
}

void gpu_end_batch(struct gpu *gpu)
{
    lock_give(&gpu->sink->lock);
    lock_give(&gpu->work_lock);
}

struct arg_list {
    struct sidetrace_arg items[MAX_ARGS];
    size_t count;
};

static inline void add_integer(struct arg_list *args, sidetrace_name key, int64_t value)
{
    if (value != SIDETRACE_UNSET)
        args->items[args->count++] = (struct sidetrace_arg){key, SIDETRACE_ARG_INT, {value}, 0};
}

static inline void add_real(struct arg_list *args, enum gpu_key key, double value)
{
    args->items[args->count++] =
        (struct sidetrace_arg){gpu_keys[key], SIDETRACE_ARG_DOUBLE, {.real = value}, 0};
}

static void add_triple(struct arg_list *args, enum gpu_key key, const uint32_t *values,
                       char room[TRIPLE_SIZE])
{
    char *at = room + TRIPLE_SIZE;
    for (int axis = 2; axis >= 0; axis--) {
        *--at = axis == 2 ? ']' : ',';
        uint32_t rest = values[axis];
        do
            *--at = (char)('0' + rest % 10);
        while ((rest /= 10) > 0);
    }
    *--at = '[';
    args->items[args->count++] = (struct sidetrace_arg){
        gpu_keys[key], SIDETRACE_ARG_JSON, {.text = at}, (size_t)(room + TRIPLE_SIZE - at)};
}

/* The activities of its launch if it is to be kept, or else 0. */
static uint64_t admit(struct gpu *gpu, const struct gpu_work *work, uint64_t activity)
{
    uint64_t activities = gpu_settle_launch(gpu, work->correlation);
    if (!(activities & activity))
        return 0;
    gpu->delivered++;
    if (work->start_ns > 0 && work->start_ns >= gpu->began_ns - LARGEST_DRIFT_NS &&
        work->end_ns >= work->start_ns && work->end_ns <= gpu->batch_ns + LARGEST_DRIFT_NS &&
        work->device < GPU_MAX_DEVICES)
        return activities;
    gpu->untimed++;
    return 0;
}

static void fill_fields(int64_t *fields, const struct gpu_work *work, uint64_t activities)
{
    fields[WORK_START_NS] = work->start_ns;
    fields[WORK_DURATION_NS] = work->end_ns - work->start_ns;
    fields[WORK_DEVICE] = work->device;
    fields[WORK_STREAM] = work->stream < 0 ? SIDETRACE_UNSET : work->stream & UINT32_MAX;
    fields[WORK_CORRELATION] = (int64_t)work->correlation;
    fields[WORK_FLAGS] = activities & SIDETRACE_GPU_USER_ANNOTATION ? WORK_ANNOTATED : 0;
}

static int add(struct gpu *gpu, const struct gpu_work *work, uint64_t activities,
               const struct record_draft *draft, struct arg_list *args)
{
    add_integer(args, gpu_keys[KEY_CONTEXT], work->context);
    if (work->graph != 0) {
        add_integer(args, gpu_keys[KEY_GRAPH], work->graph);
        add_integer(args, gpu_keys[KEY_GRAPH_NODE], (int64_t)work->graph_node);
    }
    int64_t values[WORK_FIELDS];
    struct sidetrace_arg fields[WORK_FIELDS];
    fill_fields(values, work, activities);
    for (size_t field = 0; field < WORK_FIELDS; field++)
        fields[field] = record_field(values[field]);
    struct record_draft whole = *draft;
    whole.kind = RECORD_WORK;
    whole.fields = fields;
    whole.field_count = COUNT_OF(fields);
    whole.args = args->items;
    whole.arg_count = args->count;
    return sink_add(gpu->sink, &whole);
}

static uint64_t name_key(const struct gpu_kernel *kernel)
{
    return kernel->name_is_stable || !kernel->mangled_name
               ? (uintptr_t)kernel->mangled_name
               : hash_text(text_of(kernel->mangled_name));
}

/* Sets the draft's name. Returns what to free once it is recorded. */
static char *name_kernel(struct gpu *gpu, const struct gpu_kernel *kernel,
                         struct record_draft *draft)
{
    const char *mangled = kernel->mangled_name ? kernel->mangled_name : "kernel";
    uint64_t key = name_key(kernel);
    draft->interned_name = (sidetrace_name)map_get(&gpu->names, key);
    if (draft->interned_name != 0)
        return NULL;
    int status;
    char *plain = demangle && text_starts(text_of(mangled), "_Z")
                      ? demangle(mangled, NULL, NULL, &status)
                      : NULL;
    draft->name = text_of(plain ? plain : mangled);
    draft->interned_name = sidetrace_intern_bytes(draft->name.bytes, draft->name.length);
    if (draft->interned_name != 0)
        map_put(&gpu->names, key, draft->interned_name);
    return plain;
}

/* True if it was recorded with an interned name. */
static bool describe_kernel(struct gpu *gpu, const struct gpu_work *work, uint64_t activities,
                            const struct gpu_kernel *kernel)
{
    const struct gpu_device *device = &gpu->devices[work->device];
    struct arg_list args;
    char triples[2][TRIPLE_SIZE];
    args.count = 0;
    add_integer(&args, gpu_keys[KEY_REGISTERS], kernel->registers);
    add_integer(&args, gpu_keys[KEY_SHARED_MEMORY], kernel->shared_memory);
    if (kernel->grid[0] != 0) {
        add_triple(&args, KEY_GRID, kernel->grid, triples[0]);
        add_triple(&args, KEY_BLOCK, kernel->block, triples[1]);
    }
    if (kernel->grid[0] != 0 && device->processors > 0 && device->warp_size > 0) {
        double blocks =
            (double)kernel->grid[0] * kernel->grid[1] * kernel->grid[2] / device->processors;
        double threads = (double)kernel->block[0] * kernel->block[1] * kernel->block[2];
        add_real(&args, KEY_BLOCKS_PER_SM, blocks);
        add_real(&args, KEY_WARPS_PER_SM, blocks * threads / device->warp_size);
        if (device->knows_occupancy)
            add_integer(&args, gpu_keys[KEY_OCCUPANCY],
                        ((int64_t)(200 * gpu_occupancy(device, kernel, blocks)) + 1) / 2);
    }
    struct record_draft draft = {.activity = __builtin_ctzll(SIDETRACE_KERNEL)};
    char *owned = name_kernel(gpu, kernel, &draft);
    int err = add(gpu, work, activities, &draft, &args);
    free(owned);
    return err == 0 && draft.interned_name != 0;
}

static void repeat_kernel(struct gpu *gpu, const struct gpu_work *work, uint64_t activities,
                          struct slot *head)
{
    int64_t fields[WORK_FIELDS];
    fill_fields(fields, work, activities);
    for (size_t field = 0; field < WORK_FIELDS; field++)
        head[1 + field].value = (uint64_t)fields[field];
    if (work->graph != 0)
        head[head->following].value = work->graph_node;
    if (gpu->sink->pool)
        appender_add_slots(&gpu->sink->appender, head);
}

void gpu_add_kernel(struct gpu *gpu, const struct gpu_work *work, const struct gpu_kernel *kernel)
{
    uint64_t activities = admit(gpu, work, SIDETRACE_KERNEL);
    if (activities == 0)
        return;
    const uint32_t *grid = kernel->grid;
    const uint32_t *block = kernel->block;
    const uint64_t key[SHAPE_WORDS] = {
        name_key(kernel),
        (uint64_t)grid[0] << 32 | grid[1],
        (uint64_t)grid[2] << 32 | block[0],
        (uint64_t)block[1] << 32 | block[2],
        (uint64_t)kernel->registers << 32 | (uint32_t)kernel->shared_memory,
        (uint64_t)work->context << 32 | work->graph,
        (uint64_t)atomic_load_explicit(&gpu->epoch, memory_order_relaxed) << 32 | work->device};
    uint64_t hash = 0;
    for (size_t at = 0; at < COUNT_OF(key); at++)
        hash = hash_add(hash, (int64_t)key[at]);
    struct gpu_shape *shape = &gpu->shapes[hash % GPU_SHAPES];
    if (memcmp(shape->key, key, sizeof key) == 0) {
        repeat_kernel(gpu, work, activities, shape->slots);
    } else if (describe_kernel(gpu, work, activities, kernel) &&
               gpu->sink->appender.last->following < SHAPE_SLOTS) {
        const struct slot *head = gpu->sink->appender.last;
        memcpy(shape->key, key, sizeof key);
        memcpy(shape->slots, head, (1 + (size_t)head->following) * sizeof *head);
    }
}

void gpu_add_transfer(struct gpu *gpu, const struct gpu_work *work, uint64_t activity,
                      sidetrace_name name, int64_t bytes)
{
    uint64_t activities = admit(gpu, work, activity);
    if (activities == 0)
        return;
    struct arg_list args;
    args.count = 0;
    add_integer(&args, gpu_keys[KEY_BYTES], bytes);
    if (bytes != SIDETRACE_UNSET)
        add_real(&args, KEY_BANDWIDTH,
                 (double)bytes / (double)MAX(work->end_ns - work->start_ns, 1));
    add(gpu, work, activities,
        &(struct record_draft){.activity = (unsigned)__builtin_ctzll(activity),
                               .interned_name = name},
        &args);
}

void gpu_add_work(struct gpu *gpu, const struct gpu_work *work, uint64_t activity, struct text name,
                  const struct sidetrace_arg *args, size_t count)
{
    uint64_t activities = admit(gpu, work, activity);
    if (activities == 0)
        return;
    struct arg_list all = {.count = count};
    for (size_t at = 0; at < count; at++)
        all.items[at] = args[at];
    add(gpu, work, activities,
        &(struct record_draft){.activity = (unsigned)__builtin_ctzll(activity), .name = name},
        &all);
}

void gpu_add_overhead(struct gpu *gpu, const char *name, int64_t start_ns, int64_t end_ns)
{
    if (end_ns >= start_ns && end_ns <= gpu->batch_ns + LARGEST_DRIFT_NS)
        sink_add_span(gpu->sink, &(struct sidetrace_timed_span){
                                     .activity = SIDETRACE_OVERHEAD,
                                     .name = name,
                                     .row = sidetrace_intern("GPU tracing overhead"),
                                     .start_ns = start_ns,
                                     .end_ns = end_ns});
}

void gpu_add_device(struct gpu *gpu, uint32_t index, const struct gpu_device *device)
{
    if (index < GPU_MAX_DEVICES)
        gpu->devices[index] = *device;
    gpu->devices_are_recorded = false;
}

static void record_device(struct gpu *gpu, size_t index)
{
    const struct gpu_device *device = &gpu->devices[index];
    const struct {
        const char *key;
        int64_t value;
    } numbers[] = {
        {"id", (int64_t)index},
        {"computeMinor", device->minor},
        {"computeMajor", device->major},
        {"totalGlobalMem", device->memory},
        {"maxThreadsPerBlock", device->threads_per_block},
        {"maxThreadsPerMultiprocessor", device->threads_per_processor},
        {"regsPerBlock", device->registers_per_block},
        {"warpSize", device->warp_size},
        {"sharedMemPerBlock", device->shared_per_block},
        {"numSms", device->processors},
        {"regsPerMultiprocessor", device->registers_per_processor},
        {"sharedMemPerBlockOptin", device->shared_per_block_optin},
        {"sharedMemPerMultiprocessor", device->shared_per_processor},
    };
    enum { MAY_BE_ZERO = 2 };
    struct sidetrace_arg args[COUNT_OF(numbers)];
    struct record_draft draft = {.kind = RECORD_INSTANT,
                                 .activity = ACTIVITY_DEVICE,
                                 .name = text_of(device->name),
                                 .args = args};
    for (size_t at = 0; at < COUNT_OF(numbers); at++)
        if (at < MAY_BE_ZERO || numbers[at].value != 0)
            args[draft.arg_count++] = (struct sidetrace_arg){
                sidetrace_intern(numbers[at].key), SIDETRACE_ARG_INT, {numbers[at].value}, 0};
    sink_add(gpu->sink, &draft);
}

void gpu_record_devices(struct gpu *gpu)
{
    if (!gpu_begin_batch(gpu))
        return;
    for (size_t index = 0; index < GPU_MAX_DEVICES && !gpu->devices_are_recorded; index++)
        if (gpu->devices[index].name[0])
            record_device(gpu, index);
    gpu->devices_are_recorded = true;
    gpu_end_batch(gpu);
}
