/* API calls, on the job's threads. */
#include <stdatomic.h>

#include "record/recorder.h"
#include "sources/gpu_internal.h"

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
        return HAS_ANY(function, "Graph") ? ROLE_LAUNCHES_GRAPH : ROLE_LAUNCHES;
    if (HAS_ANY(function, "EventQuery", "StreamQuery"))
        return ROLE_POLLS;
    return HAS_ANY(function, "Launch", "Memcpy", "Memset", "MemPrefetch", "Synchronize",
                   "WaitEvent")
               ? ROLE_QUEUES
               : ROLE_PLAIN;
}

static void end_graph_capture(struct gpu *gpu)
{
    if (atomic_load(&gpu->graph_captures) > 0)
        atomic_fetch_sub(&gpu->graph_captures, 1);
    else /* it began before calls were watched, so there is no telling which launches never ran */
        gpu_stop_awaiting_all(gpu);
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
    bool queues = role_queues(call->role) || call->role == ROLE_POLLS;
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

/* `epoch` is not 0. */
static bool is_before_window(struct gpu *gpu, uint32_t epoch)
{
    if (atomic_load_explicit(&gpu->has_collected, memory_order_relaxed) ||
        atomic_load(&gpu->must_stop))
        return false;
    bool is_collecting = recorder_is_collecting(epoch);
    if (is_collecting)
        atomic_store_explicit(&gpu->has_collected, true, memory_order_relaxed);
    return !is_collecting;
}

static void open_call(struct gpu *gpu, const struct gpu_call *call)
{
    struct open_calls *self = &open_calls;
    uint32_t epoch = atomic_load(&gpu->epoch);
    /* A vendor that is detaching still needs to know of graphs' captures. */
    if ((epoch == 0 && call->role < ROLE_BEGINS_GRAPH) || call->role == ROLE_IGNORED ||
        gpu_calls_are_ours)
        return;
    const struct open_call *outer = self->depth > 0 ? &self->calls[self->depth - 1] : NULL;
    if (outer && outer->correlation == call->correlation && outer->gpu == gpu)
        return; /* the driver's half of a runtime call */
    bool is_early = epoch != 0 && is_before_window(gpu, epoch);
    uint64_t activities = epoch != 0 && !is_early ? recorder_activities(epoch) & SIDETRACE_GPU : 0;
    if (activities & ~atomic_load(&gpu->resumed))
        gpu_follow(gpu, UNTRACE_NEVER); /* just toggled on, and this launch must not be missed */
    if (outer && outer->generation != atomic_load(&outer->gpu->generation)) {
        close_calls_from(self, 0); /* their exits were not watched */
        outer = NULL;
    }
    if ((outer && !role_queues(call->role)) || self->depth == MAX_DEPTH)
        return;
    struct open_call *opened = &self->calls[self->depth++];
    *opened =
        (struct open_call){gpu, call->correlation, call->name, atomic_load(&gpu->generation), {0}};
    if (call->role == ROLE_BEGINS_GRAPH)
        atomic_fetch_add(&gpu->graph_captures, 1);
    if (epoch == 0)
        return;
    if (outer && role_launches(call->role))
        gpu_stop_awaiting(gpu, outer->correlation); /* the work may carry either number */
    struct gpu_call inner = {.role = ROLE_QUEUES, .correlation = call->correlation};
    gpu_note_launch(gpu, outer ? &inner : call, activities, is_early);
    if (activities != 0)
        opened->span = record_call(call, (activities & call->activity) && !outer);
}

static void close_call(struct gpu *gpu, const struct gpu_call *call, bool has_succeeded)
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
        (call->role == ROLE_POLLS ? gpu_reject_work : gpu_stop_awaiting)(gpu, call->correlation);
    /* An end that fails has ended the graph's capture too. */
    if ((call->role == ROLE_BEGINS_GRAPH && !has_succeeded) || call->role == ROLE_ENDS_GRAPH)
        end_graph_capture(gpu);
}

void gpu_call_enter(struct gpu *gpu, const struct gpu_call *call)
{
    KEEP_ERRNO();
    open_call(gpu, call);
    if (call->is_gated && !gpu_calls_are_ours)
        gpu_gate_enter(gpu);
}

void gpu_call_exit(struct gpu *gpu, const struct gpu_call *call, bool has_succeeded)
{
    close_call(gpu, call, has_succeeded);
    if (call->is_gated && !gpu_calls_are_ours && gpu_gate_leave(gpu) &&
        atomic_load(&gpu->postponed_ns) != 0) {
        KEEP_ERRNO();
        gpu_follow(gpu, UNTRACE_IF_POSTPONED);
    }
}
