/* The table of recent calls, by correlation: what each one's work is kept for, and which are still
 * awaited. */
#include <stdatomic.h>

#include "capture/sink_private.h"
#include "sources/gpu_internal.h"

/* An entry is the high bits of its correlation, above these. */
enum {
    ACTIVITY_SHIFT = 16,
    ACTIVITY_BITS = 0x7f, /* those that were being collected */
    NOTED = 0x80,
    QUEUES = 0x100,         /* the trace has the call as a launch */
    BEFORE_WINDOW = 0x200,  /* so its work is kept by its time */
    PENDING = 0x400,        /* it must give a record, and has not */
    AWAITED = 0x800,        /* and that record is wanted */
    SINGLE_KERNEL = 0x1000, /* it was awaited, and gives no second kernel */
    TAG_SHIFT = 13,
};

static _Atomic uint32_t *place_of(struct gpu *gpu, uint64_t correlation)
{
    return &gpu->launches->entries[correlation % GPU_LAUNCH_PLACES];
}

static uint32_t tag_of(uint64_t correlation)
{
    return (uint32_t)(correlation / GPU_LAUNCH_PLACES) << TAG_SHIFT;
}

static uint32_t flags_of(struct gpu *gpu, const struct gpu_call *call, uint64_t activities)
{
    uint64_t due = role_launches(call->role) ? SIDETRACE_KERNEL : call->due_transfer;
    uint32_t flags = NOTED | (role_queues(call->role) ? QUEUES : 0);
    if (!(due & atomic_load_explicit(&gpu->traced, memory_order_relaxed)))
        return flags;
    /* Most launches then only join the graph, but another graph's is likely on another stream. */
    if (atomic_load_explicit(&gpu->graph_captures, memory_order_relaxed) > 0)
        return flags | (call->role == ROLE_LAUNCHES_GRAPH ? PENDING : 0);
    if (!(due & activities))
        return flags | PENDING;
    return flags | PENDING | AWAITED | (call->role == ROLE_LAUNCHES ? SINGLE_KERNEL : 0);
}

/* For an entry that becomes pending, or ceases to be. */
static inline void count_pending(struct gpu *gpu, uint32_t entry, int change)
{
    atomic_fetch_add_explicit(entry & AWAITED ? &gpu->awaited : &gpu->unawaited, change,
                              memory_order_relaxed);
}

static void note_graph(struct gpu_launches *launches, uint64_t correlation)
{
    uintptr_t thread = (uintptr_t)pthread_self();
    uintptr_t before = atomic_exchange(&launches->graph_thread, thread);
    if (before != 0 && before != thread)
        atomic_store(&launches->graphs_may_overtake, true);
    atomic_store(&launches->graphs[launches->graph_count++ % GPU_RECENT_GRAPHS], correlation);
}

/* The vendor's own hand-over of the work orders this before gpu_match_work. A launch that is
 * replaced while awaited stays in the count, and so is reported as missing. */
void gpu_note_launch(struct gpu *gpu, const struct gpu_call *call, uint64_t activities,
                     bool is_before_window)
{
    _Atomic uint32_t *place = place_of(gpu, call->correlation);
    /* Work from before the window may run in it. */
    uint32_t flags = is_before_window ? flags_of(gpu, call, GPU_WORK) | BEFORE_WINDOW
                                      : flags_of(gpu, call, activities);
    if (!(flags & AWAITED) && (atomic_load_explicit(place, memory_order_relaxed) & AWAITED))
        return;
    if (flags & PENDING)
        count_pending(gpu, flags, 1);
    atomic_store_explicit(place,
                          tag_of(call->correlation) | flags |
                              (uint32_t)(activities >> ACTIVITY_SHIFT & ACTIVITY_BITS),
                          memory_order_relaxed);
    if (call->role == ROLE_LAUNCHES_GRAPH && (flags & PENDING))
        note_graph(gpu->launches, call->correlation);
}

/* Clears those flags, and gives the entry as it was; 0 if the table has no such call. */
static inline uint32_t clear_flags(struct gpu *gpu, uint64_t correlation, uint32_t flags)
{
    _Atomic uint32_t *place = place_of(gpu, correlation);
    uint32_t entry = atomic_load_explicit(place, memory_order_relaxed);
    if (entry >> TAG_SHIFT << TAG_SHIFT != tag_of(correlation))
        return 0;
    if ((entry & flags) && atomic_compare_exchange_strong(place, &entry, entry & ~flags) &&
        (entry & flags & PENDING))
        count_pending(gpu, entry, -1);
    return entry;
}

void gpu_stop_awaiting(struct gpu *gpu, uint64_t correlation)
{
    clear_flags(gpu, correlation, PENDING | AWAITED | SINGLE_KERNEL);
}

void gpu_reject_work(struct gpu *gpu, uint64_t correlation)
{
    clear_flags(gpu, correlation, ACTIVITY_BITS);
}

void gpu_stop_awaiting_all(struct gpu *gpu)
{
    for (size_t at = 0; at < GPU_LAUNCH_PLACES; at++) {
        uint32_t entry = atomic_load_explicit(place_of(gpu, at), memory_order_relaxed);
        if (entry & PENDING)
            gpu_stop_awaiting(gpu, (uint64_t)(entry >> TAG_SHIFT) * GPU_LAUNCH_PLACES + at);
    }
}

void gpu_forget_launches(struct gpu *gpu)
{
    for (size_t at = 0; at < GPU_LAUNCH_PLACES; at++)
        if (atomic_load_explicit(place_of(gpu, at), memory_order_relaxed) != 0)
            atomic_store_explicit(place_of(gpu, at), 0, memory_order_relaxed);
    gpu->launches->graphs_passed = atomic_load(&gpu->launches->graph_count);
    gpu->launches->run = (struct graph_run){0};
    atomic_store(&gpu->launches->graph_thread, 0);
    atomic_store(&gpu->launches->graphs_may_overtake, false);
    atomic_store(&gpu->awaited, 0);
    atomic_store(&gpu->unawaited, 0);
    atomic_store(&gpu->mismatched, 0);
    atomic_store(&gpu->graph_captures, 0);
    atomic_store(&gpu->has_collected, false);
}

bool gpu_has_launched_graphs(struct gpu *gpu)
{
    return atomic_load(&gpu->launches->graph_thread) != 0;
}

/* ROCm has given kernels no correlation, or that of another launch, so that their own launches stay
 * pending. Only those that no other launch can explain make up for one that is awaited. */
int64_t gpu_count_missing(struct gpu *gpu)
{
    int64_t made_up_for = MAX(atomic_load(&gpu->mismatched) - atomic_load(&gpu->unawaited), 0);
    return MAX(atomic_load(&gpu->awaited) - atomic_load(&gpu->vendor_dropped) - made_up_for, 0);
}

/* CUPTI 13.0 gives a graph's work the wrong correlation from the second capture on. Each such run
 * of a graph is taken for the oldest launch of one that has given nothing. 0 if there is none. */
static uint32_t guess_graph_launch(struct gpu *gpu, const struct gpu_work *work)
{
    struct gpu_launches *launches = gpu->launches;
    struct graph_run *run = &launches->run;
    if (run->correlation == work->correlation && run->graph == work->graph &&
        run->first_node != work->graph_node)
        return run->entry;
    *run = (struct graph_run){work->correlation, work->graph, work->graph_node, 0};
    uint64_t count = atomic_load_explicit(&launches->graph_count, memory_order_relaxed);
    if (count - launches->graphs_passed > GPU_RECENT_GRAPHS)
        launches->graphs_passed = count - GPU_RECENT_GRAPHS;
    while (launches->graphs_passed < count && run->entry == 0) {
        uint64_t correlation = atomic_load_explicit(
            &launches->graphs[launches->graphs_passed++ % GPU_RECENT_GRAPHS], memory_order_relaxed);
        uint32_t entry = clear_flags(gpu, correlation, PENDING | AWAITED);
        run->entry = entry & PENDING ? entry & ~(uint32_t)QUEUES : 0;
    }
    return run->entry;
}

static uint64_t activities_of(uint32_t entry)
{
    return (uint64_t)(entry & ACTIVITY_BITS) << ACTIVITY_SHIFT;
}

/* For work that no launch in the trace accounts for. */
__attribute__((noinline)) static uint64_t
match_unlinked(struct gpu *gpu, const struct gpu_work *work, uint64_t activity, uint32_t entry)
{
    uint32_t guess = work->graph != 0 && !(entry & QUEUES) ? guess_graph_launch(gpu, work) : 0;
    if (guess != 0 && atomic_load(&gpu->launches->graphs_may_overtake))
        return gpu->requested; /* the guess may be wrong, and too much is better than a loss */
    entry = guess != 0 ? guess : entry;
    if (entry != 0 && !(entry & BEFORE_WINDOW))
        return activities_of(entry);
    uint64_t activities = sink_activities_at(gpu->sink, work->start_ns, work->end_ns);
    if (work->correlation != 0 || entry != 0 || activity != SIDETRACE_KERNEL)
        return activities;
    int64_t opened_ns, closed_ns;
    sidetrace_sink_window(gpu->sink, &opened_ns, &closed_ns);
    bool may_be_awaited =
        opened_ns != 0 && work->start_ns > opened_ns && gpu_count_missing(gpu) > 0;
    gpu->mismatched++;
    return may_be_awaited ? activities | activity : activities;
}

struct gpu_match gpu_match_work(struct gpu *gpu, const struct gpu_work *work, uint64_t activity)
{
    bool is_kernel = activity == SIDETRACE_KERNEL;
    uint32_t entry =
        clear_flags(gpu, work->correlation, PENDING | AWAITED | (is_kernel ? 0 : SINGLE_KERNEL));
    if (UNLIKELY(is_kernel && (entry & (SINGLE_KERNEL | PENDING)) == SINGLE_KERNEL))
        gpu->mismatched++;
    /* A wait happens inside its call, so one whose call was not collected is outside the window. */
    if ((entry & (QUEUES | BEFORE_WINDOW)) == QUEUES || activity == SIDETRACE_CUDA_SYNC)
        return (struct gpu_match){activities_of(entry), true};
    return (struct gpu_match){match_unlinked(gpu, work, activity, entry), false};
}
