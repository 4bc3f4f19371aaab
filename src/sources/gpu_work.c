/* Hands finished work to the sink, with the arguments that Kineto gives it. */
#include <stdatomic.h>
#include <stdlib.h>

#include "base/demangle.h"
#include "runtime/lock.h"
#include "sources/gpu_internal.h"

/* A time further than this from the capture is a broken record, which would stretch the trace. */
#define MAX_DRIFT_NS SECOND
enum { TRIPLE_SIZE = 40 };

bool gpu_begin_batch(struct gpu *gpu)
{
    lock_take(&gpu->work_lock);
    if (!gpu->sink) {
        lock_give(&gpu->work_lock);
        return false;
    }
    gpu->batch_ns = monotonic_ns();
    return true;
}

/* The sink counts what it drops. */
static void flush_queue(struct gpu *gpu)
{
    sidetrace_sink_work(gpu->sink, gpu->queue->work, gpu->queue->count);
    gpu->queue->count = 0;
}

void gpu_end_batch(struct gpu *gpu)
{
    if (gpu->queue) {
        flush_queue(gpu);
        atomic_fetch_add(&gpu->delivered, gpu->queue->delivered);
        gpu->queue->delivered = 0;
    }
    lock_give(&gpu->work_lock);
}

static inline void add_integer(struct gpu_args *args, sidetrace_name key, int64_t value)
{
    if (value != SIDETRACE_UNSET)
        args->items[args->count++] = (struct sidetrace_arg){key, SIDETRACE_ARG_INT, {value}, 0};
}

static inline void add_real(struct gpu_args *args, enum gpu_key key, double value)
{
    args->items[args->count++] =
        (struct sidetrace_arg){gpu_keys[key], SIDETRACE_ARG_DOUBLE, {.real = value}, 0};
}

static void add_triple(struct gpu_args *args, enum gpu_key key, const uint32_t *values,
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
static inline uint64_t admit(struct gpu *gpu, const struct gpu_work *work, uint64_t activity)
{
    struct gpu_match match = gpu_match_work(gpu, work, activity);
    if (!(match.activities & activity))
        return 0;
    gpu->queue->delivered++;
    if (work->start_ns <= 0 || work->start_ns < gpu->began_ns - MAX_DRIFT_NS ||
        work->end_ns < work->start_ns || work->end_ns > gpu->batch_ns + MAX_DRIFT_NS ||
        work->device >= GPU_MAX_DEVICES) {
        gpu->untimed++;
        return 0;
    }
    if (UNLIKELY(!match.is_linked))
        gpu->unlinked++;
    return match.activities;
}

/* Makes room for another item, and gives its empty arguments. */
static inline struct gpu_args *next_args(struct gpu *gpu)
{
    if (gpu->queue->count == GPU_QUEUE_SIZE)
        flush_queue(gpu);
    struct gpu_args *args = &gpu->queue->args[gpu->queue->count];
    args->count = 0;
    return args;
}

/* Adds an item with the arguments of next_args, for the caller to name. `launched` is what `admit`
 * gave. What the item points to must last until the next flush. */
static inline struct sidetrace_device_work *enqueue(struct gpu *gpu, const struct gpu_work *work,
                                                    uint64_t activity, uint64_t launched,
                                                    struct gpu_args *args)
{
    if (work->graph != 0) {
        add_integer(args, gpu_keys[KEY_GRAPH], work->graph);
        add_integer(args, gpu_keys[KEY_GRAPH_NODE], (int64_t)work->graph_node);
    }
    struct sidetrace_device_work *item = &gpu->queue->work[gpu->queue->count++];
    /* One by one, since the compiler would clear a whole structure first, with a slow instruction.
     */
    item->size = sizeof *item;
    item->activity = activity;
    item->name = NULL;
    item->interned_name = 0;
    item->flags = launched & SIDETRACE_GPU_USER_ANNOTATION ? SIDETRACE_WORK_ANNOTATED : 0;
    item->start_ns = work->start_ns;
    item->end_ns = work->end_ns;
    item->device = work->device;
    item->stream = work->stream < 0 ? SIDETRACE_UNSET : work->stream & UINT32_MAX;
    item->correlation = work->correlation;
    item->packed_args = NULL;
    item->args = args->items;
    item->arg_count = args->count;
    return item;
}

/* An address that stands for the name throughout the capture. NULL without memory. */
static inline const char *stable_name(struct gpu *gpu, const struct gpu_kernel *kernel)
{
    if (!kernel->mangled_name)
        return "kernel";
    if (kernel->name_is_stable)
        return kernel->mangled_name;
    struct text with_nul = {kernel->mangled_name, strlen(kernel->mangled_name) + 1};
    const struct text *copy = string_table_intern(&gpu->mangled_names, with_nul);
    return copy ? copy->bytes : NULL;
}

/* 0 if the table of names is full. */
static sidetrace_name intern_kernel(struct gpu *gpu, const char *mangled)
{
    sidetrace_name name = (sidetrace_name)map_get(&gpu->names, (uintptr_t)mangled);
    if (name != 0)
        return name;
    char *plain = demangle(mangled);
    name = sidetrace_intern(plain ? plain : mangled);
    free(plain);
    if (name != 0)
        map_put(&gpu->names, (uintptr_t)mangled, name);
    return name;
}

/* NULL without memory. */
__attribute__((noinline)) static sidetrace_packed_args *
describe_kernel(const struct gpu_device *device, const struct gpu_kernel *kernel, int64_t context)
{
    struct gpu_args args;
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
    add_integer(&args, gpu_keys[KEY_CONTEXT], context);
    sidetrace_packed_args *packed;
    sidetrace_pack_args(args.items, args.count, &packed);
    return packed;
}

static inline bool has_key(const struct gpu_shape *shape, const uint64_t key[SHAPE_WORDS])
{
    uint64_t difference = 0;
    for (size_t at = 0; at < SHAPE_WORDS; at++)
        difference |= shape->key[at] ^ key[at];
    return difference == 0;
}

/* NULL without memory. */
static inline const struct gpu_shape *shape_of(struct gpu *gpu, const struct gpu_work *work,
                                               const struct gpu_kernel *kernel, const char *mangled)
{
    const uint32_t *grid = kernel->grid;
    const uint32_t *block = kernel->block;
    const uint64_t key[SHAPE_WORDS] = {(uintptr_t)mangled,
                                       (uint64_t)grid[1] << 32 | grid[0],
                                       (uint64_t)block[0] << 32 | grid[2],
                                       (uint64_t)block[2] << 32 | block[1],
                                       (uint64_t)kernel->registers << 32 |
                                           (uint32_t)kernel->shared_memory,
                                       (uint64_t)work->context,
                                       (uint64_t)gpu->sink_changes << 32 | work->device};
    uint64_t hash = 0;
    for (size_t at = 0; at < SHAPE_WORDS; at++)
        hash = (hash + key[at]) * UINT64_C(0x9e3779b97f4a7c15);
    /* Two places for each hash, or two shapes of one step could evict each other in every step. */
    struct gpu_shape *pair = &gpu->shapes[2 * (hash / (UINT64_MAX / (GPU_SHAPES / 2) + 1))];
    if (has_key(&pair[0], key))
        return &pair[0];
    if (has_key(&pair[1], key))
        return &pair[1];
    sidetrace_packed_args *args =
        describe_kernel(&gpu->devices[work->device], kernel, work->context);
    if (!args)
        return NULL;
    flush_queue(gpu); /* which may use the arguments that are released */
    sidetrace_packed_args_release(pair[1].args);
    pair[1] = pair[0];
    pair[0] = (struct gpu_shape){.name = intern_kernel(gpu, mangled), .args = args};
    memcpy(pair[0].key, key, sizeof key);
    return &pair[0];
}

void gpu_add_kernel(struct gpu *gpu, const struct gpu_work *work, const struct gpu_kernel *kernel)
{
    uint64_t launched = admit(gpu, work, SIDETRACE_KERNEL);
    if (launched == 0)
        return;
    const char *mangled = stable_name(gpu, kernel);
    const struct gpu_shape *shape = mangled ? shape_of(gpu, work, kernel, mangled) : NULL;
    if (!shape) {
        sidetrace_sink_lost(gpu->sink, 1);
        return;
    }
    struct sidetrace_device_work *item =
        enqueue(gpu, work, SIDETRACE_KERNEL, launched, next_args(gpu));
    item->interned_name = shape->name;
    item->packed_args = shape->args;
    if (UNLIKELY(shape->name == 0)) {
        char *plain = demangle(mangled);
        item->name = plain ? plain : mangled;
        flush_queue(gpu);
        free(plain);
    }
}

void gpu_add_transfer(struct gpu *gpu, const struct gpu_work *work, uint64_t activity,
                      sidetrace_name name, int64_t bytes)
{
    uint64_t launched = admit(gpu, work, activity);
    if (launched == 0)
        return;
    if (name == 0) {
        sidetrace_sink_lost(gpu->sink, 1);
        return;
    }
    struct gpu_args *args = next_args(gpu);
    add_integer(args, gpu_keys[KEY_BYTES], bytes);
    if (bytes != SIDETRACE_UNSET)
        add_real(args, KEY_BANDWIDTH,
                 (double)bytes / (double)MAX(work->end_ns - work->start_ns, 1));
    add_integer(args, gpu_keys[KEY_CONTEXT], work->context);
    enqueue(gpu, work, activity, launched, args)->interned_name = name;
}

void gpu_add_work(struct gpu *gpu, const struct gpu_work *work, uint64_t activity, const char *name,
                  const struct sidetrace_arg *args, size_t count)
{
    uint64_t launched = admit(gpu, work, activity);
    if (launched == 0)
        return;
    struct gpu_args *all = next_args(gpu);
    for (; all->count < count; all->count++)
        all->items[all->count] = args[all->count];
    add_integer(all, gpu_keys[KEY_CONTEXT], work->context);
    enqueue(gpu, work, activity, launched, all)->name = name;
    flush_queue(gpu); /* the caller's strings need not outlast this call */
}

void gpu_add_overhead(struct gpu *gpu, const char *name, int64_t start_ns, int64_t end_ns)
{
    struct sidetrace_timed_span span = {.size = sizeof span,
                                        .activity = SIDETRACE_OVERHEAD,
                                        .name = name,
                                        .row = sidetrace_intern("GPU tracing overhead"),
                                        .start_ns = start_ns,
                                        .end_ns = end_ns};
    if (end_ns >= start_ns && end_ns <= gpu->batch_ns + MAX_DRIFT_NS)
        sidetrace_sink_span(gpu->sink, &span);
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
    enum { MAY_BE_ZERO = 1 };
    struct sidetrace_arg args[COUNT_OF(numbers)];
    struct sidetrace_device description = {.size = sizeof description,
                                           .index = (uint32_t)index,
                                           .name = device->name,
                                           .properties = args};
    for (size_t at = 0; at < COUNT_OF(numbers); at++)
        if (at < MAY_BE_ZERO || numbers[at].value != 0)
            args[description.property_count++] = (struct sidetrace_arg){
                sidetrace_intern(numbers[at].key), SIDETRACE_ARG_INT, {numbers[at].value}, 0};
    sidetrace_sink_device(gpu->sink, &description);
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
