/* Takes each allocation from PyTorch's side, for the table of live blocks and for the trace. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/map.h"
#include "memory/live_blocks.h"
#include "record/recorder.h"

enum name {
    NAME_MEMORY,
    NAME_FAILURE,
    NAME_KIND_EVENT,
    NAME_EARLIER,
    NAME_ADDRESS,
    NAME_BYTES,
    NAME_ALLOCATED,
    NAME_RESERVED,
    NAME_DEVICE_TYPE,
    NAME_DEVICE_ID,
    NAME_PLACE,
    NAME_LIBRARY_PLACE,
    NAME_MODULE,
    NAME_OPERATOR,
    NAME_PHASE,
    NAME_KIND,
    NAME_UNCOUNTED,
    NAME_HEAP,
    NAME_LIMIT,
    NAMES
};

/* Also what the readings of a short capture may take together. */
#define SLOW_READING_NS (20 * MILLISECOND)

/* glibc's mallinfo2, from 2.33. */
struct heap_facts {
    size_t arena, chunks, fast_chunks, mappings, mapped, unused, fast_free, used, free, top;
};

/* Set by the first `start`. The table's lock orders that before any use. */
static struct {
    sidetrace_name names[NAMES];
    sidetrace_name phases[MEMORY_PHASES];
    sidetrace_name kinds[TOLD_KINDS];
    struct heap_facts (*read_heap)(void); /* or NULL */
} fixed;

/* Relaxed: they order nothing. */
static _Atomic bool wants_events;
static _Atomic bool heap_has_tensors;
static _Atomic int64_t heap_due_ns;
/* A store releases the name's text to the load. */
static _Atomic sidetrace_name counters[MEMORY_DEVICES];

struct args {
    struct sidetrace_private_arg items[16];
    size_t count;
};

static void add_number(struct args *args, enum name key, int64_t value)
{
    args->items[args->count++] =
        (struct sidetrace_private_arg){value, fixed.names[key], SIDETRACE_ARG_INT};
}

static void add_name(struct args *args, enum name key, sidetrace_name value)
{
    if (value != 0)
        args->items[args->count++] = (struct sidetrace_private_arg){
            value, fixed.names[key], SIDETRACE_ARG_TEXT | SIDETRACE_PRIVATE_INTERNED};
}

static void record(struct args *args, enum name name, unsigned device)
{
    add_number(args, NAME_DEVICE_TYPE, device == 0 ? DEVICE_TYPE_CPU : DEVICE_TYPE_CUDA);
    add_number(args, NAME_DEVICE_ID, (int64_t)device - 1);
    recorder_add_named(RECORD_INSTANT, SIDETRACE_CPU_INSTANT_EVENT, fixed.names[name], args->items,
                       args->count);
}

static bool records(void)
{
    return atomic_load_explicit(&wants_events, memory_order_relaxed) &&
           sidetrace_is_recording(SIDETRACE_CPU_INSTANT_EVENT);
}

/* 0 if it is not to be read now. glibc goes through all free chunks for it, which in a fragmented
 * heap takes long. So it may have a hundredth of the time, and is given up if it is ever slow. */
static int64_t heap_bytes(void)
{
    enum { PART = 100 };
    int64_t began_ns = monotonic_ns();
    int64_t due_ns = atomic_load_explicit(&heap_due_ns, memory_order_relaxed);
    if (!fixed.read_heap || began_ns < due_ns)
        return 0;
    int64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    struct heap_facts heap = fixed.read_heap();
    cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    due_ns = MAX(due_ns, began_ns - SLOW_READING_NS * PART) + cpu_ns * PART;
    atomic_store_explicit(&heap_due_ns, cpu_ns > SLOW_READING_NS ? NEVER : due_ns,
                          memory_order_relaxed);
    return (int64_t)(heap.used + heap.mapped);
}

static void add_change(struct args *args, const struct sidetrace_private_block *block,
                       const struct block_change *change)
{
    args->count = 0;
    if (block->address != 0)
        add_number(args, NAME_ADDRESS, (int64_t)block->address);
    add_number(args, NAME_BYTES, change->bytes);
    add_number(args, NAME_ALLOCATED, change->device.allocated);
    add_number(args, NAME_RESERVED, block->reserved);
    if (change->begins_step && change->device.limit > 0)
        add_number(args, NAME_LIMIT, change->device.limit);
    /* A free of a block from before is not seen on the CPU, but shows in this. */
    int64_t heap = change->begins_step && block->device == 0 &&
                           atomic_load_explicit(&heap_has_tensors, memory_order_relaxed)
                       ? heap_bytes()
                       : 0;
    if (heap > 0)
        add_number(args, NAME_HEAP, heap - change->bytes);
}

static void add_owner(struct args *args, const struct block_owner *owner)
{
    add_name(args, NAME_PLACE, owner->place);
    add_name(args, NAME_LIBRARY_PLACE, owner->library_place);
    add_name(args, NAME_MODULE, owner->module);
    add_name(args, NAME_OPERATOR, owner->operator_name);
    add_name(args, NAME_PHASE, fixed.phases[owner->phase]);
    add_name(args, NAME_KIND, fixed.kinds[owner->kind]);
}

static void record_total(unsigned device, int64_t allocated)
{
    sidetrace_name name = atomic_load_explicit(&counters[device], memory_order_acquire);
    if (name == 0) {
        char text[32] = "memory cpu";
        if (device > 0)
            snprintf(text, sizeof text, "memory cuda:%u", device - 1);
        name = sidetrace_intern(text);
        atomic_store_explicit(&counters[device], name, memory_order_release);
    }
    struct sidetrace_private_arg series = {allocated, fixed.names[NAME_ALLOCATED],
                                           SIDETRACE_ARG_INT};
    recorder_add_named(RECORD_COUNTER, SIDETRACE_CPU_INSTANT_EVENT, name, &series, 1);
}

static void note_allocation(const struct sidetrace_private_block *given,
                            const struct sidetrace_private_site *site)
{
    struct block block = {given->bytes,
                          .owner = {site->place, site->library_place, site->module,
                                    given->operator_name, given->device, site->phase, site->kind},
                          .epoch = sidetrace_private_epoch()};
    struct block_change change;
    struct args args;
    bool has_failed = given->address == 0;
    if (!(has_failed ? live_blocks_note_failure(block, &change)
                     : live_blocks_add(given->address, block, &change)) ||
        !records())
        return;
    if (change.is_lost) { /* an event without a name counts as dropped */
        recorder_add_named(RECORD_INSTANT, SIDETRACE_CPU_INSTANT_EVENT, 0, NULL, 0);
        return;
    }
    add_change(&args, given, &change);
    add_owner(&args, &block.owner);
    record(&args, has_failed ? NAME_FAILURE : NAME_MEMORY, given->device);
    if (!has_failed)
        record_total(given->device, change.device.allocated);
}

static void note_free(const struct sidetrace_private_block *given)
{
    struct block_change change;
    struct args args;
    if (!live_blocks_remove(given->address, given->device, given->bytes, &change) || !records())
        return;
    add_change(&args, given, &change);
    record(&args, NAME_MEMORY, given->device);
    record_total(given->device, change.device.allocated);
}

/* Of the tensors of one kind that were made before the window opened. */
struct earlier {
    bool is_met;
    int64_t bytes;
    int64_t uncounted; /* which the device's total lacks */
};

static void note_kind(unsigned kind, const struct sidetrace_private_block *blocks, size_t count,
                      bool are_all)
{
    struct earlier earlier[MEMORY_DEVICES] = {0};
    struct map seen = {0}; /* views share a block */
    for (const struct sidetrace_private_block *block = blocks; block < blocks + count; block++) {
        if (block->bytes == 0 || map_get(&seen, block->address) != 0)
            continue;
        map_put(&seen, block->address, 1);
        enum block_match match =
            live_blocks_set_kind(block->address, kind, sidetrace_private_epoch());
        struct earlier *sum = &earlier[block->device];
        sum->is_met = true;
        sum->bytes += match <= BLOCK_OF_OTHER_EPOCH ? block->bytes : 0;
        sum->uncounted += match == BLOCK_UNKNOWN && block->device == 0 ? block->bytes : 0;
        if (match != BLOCK_CHANGED || !records())
            continue;
        struct args args = {0};
        add_number(&args, NAME_ADDRESS, (int64_t)block->address);
        add_name(&args, NAME_KIND, fixed.kinds[kind]);
        record(&args, NAME_KIND_EVENT, block->device);
    }
    map_free(&seen);
    for (unsigned device = 0; device < MEMORY_DEVICES && are_all && records(); device++) {
        if (!earlier[device].is_met)
            continue;
        struct args args = {0};
        add_name(&args, NAME_KIND, fixed.kinds[kind]);
        add_number(&args, NAME_BYTES, earlier[device].bytes);
        add_number(&args, NAME_UNCOUNTED, earlier[device].uncounted);
        record(&args, NAME_EARLIER, device);
    }
}

static bool intern_names(void)
{
    static const char *const texts[NAMES] = {
        MEMORY_EVENT, FAILURE_EVENT,     KIND_EVENT,   EARLIER_EVENT,   ADDRESS_KEY,
        BYTES_KEY,    ALLOCATED_KEY,     RESERVED_KEY, DEVICE_TYPE_KEY, DEVICE_ID_KEY,
        PLACE_KEY,    LIBRARY_PLACE_KEY, MODULE_KEY,   OPERATOR_KEY,    PHASE_KEY,
        KIND_KEY,     UNCOUNTED_KEY,     HEAP_KEY,     LIMIT_KEY};
    bool has_room = true;
    for (size_t at = 0; at < NAMES; at++)
        has_room &= (fixed.names[at] = sidetrace_intern(texts[at])) != 0;
    for (enum memory_phase phase = 0; phase < MEMORY_PHASES; phase++)
        fixed.phases[phase] = sidetrace_intern(memory_phase_name(phase));
    for (unsigned kind = MEMORY_PARAMETERS; kind < TOLD_KINDS; kind++)
        fixed.kinds[kind] = sidetrace_intern(memory_kind_name(kind));
    *(void **)&fixed.read_heap = dlsym(RTLD_DEFAULT, "mallinfo2");
    return has_room;
}

static bool start(bool with_events)
{
    static bool has_names;
    has_names = has_names || intern_names();
    atomic_store_explicit(&wants_events, with_events, memory_order_relaxed);
    return has_names && live_blocks_start();
}

static void stop(void)
{
    atomic_store_explicit(&wants_events, false, memory_order_relaxed);
    live_blocks_stop();
}

/* A block so large is mapped apart, is never touched, and leaves malloc's thresholds alone. */
static void test_heap(void *(*allocate)(size_t), void (*release)(void *))
{
    enum { SIZE = 64 * MIB };
    int64_t before = heap_bytes();
    void *block = allocate(SIZE);
    atomic_store_explicit(&heap_has_tensors, before > 0 && heap_bytes() - before > SIZE / 2,
                          memory_order_relaxed);
    release(block);
}

const struct sidetrace_private_memory_functions *sidetrace_private_memory(void)
{
    static const struct sidetrace_private_memory_functions functions = {
        live_blocks_are_kept,        start,           stop,      test_heap,
        live_blocks_describe_device, note_allocation, note_free, note_kind};
    return &functions;
}
