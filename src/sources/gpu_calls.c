/* API calls, on the job's threads, and the table of what each one's work should be kept for. */
#include <stdatomic.h>

#include "record/recorder.h"
#include "sources/gpu_internal.h"

/* A launch is the high bits of its correlation, above these and its GPU activities. */
enum { ACTIVITY_SHIFT = 16, ACTIVITY_BITS = 0x7f, AWAITED = 0x80, TAG_SHIFT = 8 };
enum { MAX_DEPTH = 4 };

/* A runtime call makes driver calls, and a thread may also be inside the other vendor's. */
static _Thread_local struct open_calls {
    size_t depth;
    struct open_call {
        struct gpu *gpu;
        uint64_t correlation;
        sidetrace_name name;
        uint32_t generation;
        sidetrace_span span;
    } calls[MAX_DEPTH];
} open_calls;

static bool has_any(const char *function, const char *const *parts)
{
    while (*parts && !strstr(function, *parts))
        parts++;
    return *parts != NULL;
}

#define HAS_ANY(function, ...) has_any(function, (const char *const[]){__VA_ARGS__, NULL})

enum gpu_role gpu_role_of(const char *function)
{
    if (function[0] == '_' || ends_with(function, "etDevice") ||
        HAS_ANY(function, "LastError", "CtxGet", "CtxSetCurrent", "CallConfiguration",
                "GetProcAddress", "PointerGetAttribute", "PrimaryCtxGetState", "GetErrorString",
                "GetErrorName", "KernelGet", "FuncGetName"))
        return ROLE_IGNORED;
    if (HAS_ANY(function, "StreamBeginCapture", "StreamBeginRecapture"))
        return ROLE_BEGINS_GRAPH;
    if (HAS_ANY(function, "StreamEndCapture"))
        return ROLE_ENDS_GRAPH;
    if (HAS_ANY(function, "Node"))
        return ROLE_PLAIN;
    if (HAS_ANY(function, "Launch") && !HAS_ANY(function, "HostFunc", "MultiDevice", "Schedule"))
        return ROLE_LAUNCHES;
    return HAS_ANY(function, "Launch", "Memcpy", "Memset", "MemPrefetch", "Synchronize",
                   "WaitEvent")
               ? ROLE_QUEUES
               : ROLE_PLAIN;
}

static _Atomic uint32_t *place_of(struct gpu *gpu, uint64_t correlation)
{
    return &gpu->launches[correlation % GPU_LAUNCH_PLACES];
}

static uint32_t tag_of(uint64_t correlation)
{
    return (uint32_t)(correlation / GPU_LAUNCH_PLACES) << TAG_SHIFT;
}

/* The vendor's own hand-over of the work orders this before gpu_settle_launch. A launch that is
 * replaced while awaited stays in the count, and so is reported as missing. */
static void note_launch(struct gpu *gpu, const struct gpu_call *call, uint64_t activities)
{
    _Atomic uint32_t *place = place_of(gpu, call->correlation);
    bool is_awaited = call->role == ROLE_LAUNCHES && (activities & SIDETRACE_KERNEL) &&
                      atomic_load_explicit(&gpu->graph_captures, memory_order_relaxed) == 0;
    if (!is_awaited && (atomic_load_explicit(place, memory_order_relaxed) & AWAITED))
        return;
    if (is_awaited)
        atomic_fetch_add_explicit(&gpu->awaited, 1, memory_order_relaxed);
    atomic_store_explicit(place,
                          tag_of(call->correlation) | (is_awaited ? AWAITED : 0) |
                              (uint32_t)(activities >> ACTIVITY_SHIFT & ACTIVITY_BITS),
                          memory_order_relaxed);
}

uint64_t gpu_settle_launch(struct gpu *gpu, uint64_t correlation)
{
    _Atomic uint32_t *place = place_of(gpu, correlation);
    uint32_t launch = atomic_load_explicit(place, memory_order_relaxed);
    if ((launch & ~(uint32_t)(ACTIVITY_BITS | AWAITED)) != tag_of(correlation))
        return 0;
    if ((launch & AWAITED) &&
        atomic_compare_exchange_strong(place, &launch, launch & ~(uint32_t)AWAITED))
        atomic_fetch_sub_explicit(&gpu->awaited, 1, memory_order_relaxed);
    return (uint64_t)(launch & ACTIVITY_BITS) << ACTIVITY_SHIFT;
}

void gpu_forget_launches(struct gpu *gpu)
{
    for (size_t at = 0; at < GPU_LAUNCH_PLACES; at++)
        if (atomic_load_explicit(&gpu->launches[at], memory_order_relaxed) != 0)
            atomic_store_explicit(&gpu->launches[at], 0, memory_order_relaxed);
    atomic_store(&gpu->awaited, 0);
    atomic_store(&gpu->graph_captures, 0);
}

static void follow_graph_capture(struct gpu *gpu, enum gpu_role role)
{
    int before = atomic_load(&gpu->graph_captures);
    if (role == ROLE_BEGINS_GRAPH || before > 0) {
        atomic_fetch_add(&gpu->graph_captures, role == ROLE_BEGINS_GRAPH ? 1 : -1);
        return;
    }
    /* It began before calls were watched, so there is no telling which launches never ran. */
    for (size_t at = 0; at < GPU_LAUNCH_PLACES; at++)
        if ((atomic_load_explicit(&gpu->launches[at], memory_order_relaxed) & AWAITED) &&
            (atomic_fetch_and(&gpu->launches[at], ~(uint32_t)AWAITED) & AWAITED))
            atomic_fetch_sub(&gpu->awaited, 1);
}

/* A call that is not shown still leaves a mark, which links its work to the operator. */
static sidetrace_span record_call(const struct gpu_call *call, bool is_shown)
{
    int64_t correlation = (int64_t)call->correlation;
    const struct sidetrace_arg args[] = {
        {gpu_keys[KEY_CBID], SIDETRACE_ARG_INT, {call->id}, 0},
        {gpu_keys[KEY_CORRELATION], SIDETRACE_ARG_INT, {correlation}, 0},
        {gpu_keys[KEY_LAUNCH], SIDETRACE_ARG_FLOW_FROM, {correlation}, 0},
    };
    bool queues = call->role == ROLE_QUEUES || call->role == ROLE_LAUNCHES;
    struct record_draft draft = {.kind = RECORD_BEGIN,
                                 .activity = (unsigned)__builtin_ctzll(call->activity),
                                 .interned_name = call->name,
                                 .args = args,
                                 .arg_count = COUNT_OF(args) - !queues};
    struct sidetrace_arg field = record_field(correlation);
    if (!is_shown)
        draft = (struct record_draft){.kind = RECORD_LAUNCH,
                                      .interned_name = call->name,
                                      .fields = &field,
                                      .field_count = LAUNCH_FIELDS};
    return is_shown || queues ? recorder_add(&draft, 0) : (sidetrace_span){0};
}

static void close_calls_from(struct open_calls *self, size_t depth)
{
    while (self->depth > depth)
        sidetrace_end(self->calls[--self->depth].span);
}

void gpu_call_enter(struct gpu *gpu, const struct gpu_call *call)
{
    KEEP_ERRNO();
    struct open_calls *self = &open_calls;
    uint32_t epoch = atomic_load(&gpu->epoch);
    if (epoch == 0 || call->role == ROLE_IGNORED || gpu_calls_are_ours)
        return;
    const struct open_call *outer = self->depth > 0 ? &self->calls[self->depth - 1] : NULL;
    if (outer && outer->correlation == call->correlation && outer->gpu == gpu)
        return; /* the driver's half of a runtime call */
    uint64_t activities = recorder_activities(epoch) & SIDETRACE_GPU;
    if (activities & ~atomic_load(&gpu->resumed))
        gpu_follow(gpu, false); /* just toggled on, and this launch must not be missed */
    if (outer && outer->generation != atomic_load(&outer->gpu->generation)) {
        close_calls_from(self, 0); /* their exits were not watched */
        outer = NULL;
    }
    bool may_matter = !outer || call->role == ROLE_QUEUES || call->role == ROLE_LAUNCHES;
    if (!may_matter || self->depth == MAX_DEPTH)
        return;
    struct open_call *opened = &self->calls[self->depth++];
    *opened =
        (struct open_call){gpu, call->correlation, call->name, atomic_load(&gpu->generation), {0}};
    if (activities == 0)
        return;
    if (outer && call->role == ROLE_LAUNCHES)
        gpu_settle_launch(gpu, outer->correlation); /* the work may carry either number */
    struct gpu_call noted = *call;
    noted.role = outer ? ROLE_QUEUES : call->role;
    note_launch(gpu, &noted, activities);
    opened->span = record_call(call, (activities & call->activity) && !outer);
}

void gpu_call_exit(struct gpu *gpu, const struct gpu_call *call, bool has_succeeded)
{
    struct open_calls *self = &open_calls;
    size_t depth = self->depth;
    while (depth > 0 && (self->calls[depth - 1].correlation != call->correlation ||
                         self->calls[depth - 1].name != call->name))
        depth--;
    if (depth == 0)
        return;
    close_calls_from(self, depth - 1);
    if (!has_succeeded)
        gpu_settle_launch(gpu, call->correlation);
    /* An end that fails has ended the graph's capture too. */
    if ((call->role == ROLE_BEGINS_GRAPH && has_succeeded) || call->role == ROLE_ENDS_GRAPH)
        follow_graph_capture(gpu, call->role);
}
