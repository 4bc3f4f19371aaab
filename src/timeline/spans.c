#include "timeline/spans.h"

#include <stdio.h>
#include <stdlib.h>

#include "record/thread_names.h"
#include "timeline/async_spans.h"
#include "timeline/collectives.h"
#include "timeline/open_span.h"

/* So many of the calls that were running when the window opened get times just before it. */
enum { MAX_BACKDATED = 512 };

/* A thread may be named again. Viewers show the last title of a row. */
static void update_title(struct thread_row *row, struct text name)
{
    char title[sizeof row->title];
    snprintf(title, sizeof title, "thread %d (%.*s)", (int)row->tid,
             (int)MIN(name.length, THREAD_NAME_MAX_LENGTH), name.bytes);
    row->is_titled = row->is_titled && strcmp(title, row->title) == 0;
    COPY_STRING(row->title, title);
}

struct thread_row *spans_thread(struct spans *spans, const struct journal_thread *thread)
{
    uint64_t known = map_get(&spans->positions, thread->serial);
    if (known != 0) {
        update_title(spans->threads.items[known - 1], thread->name);
        return spans->threads.items[known - 1];
    }
    struct thread_row *row = calloc(1, sizeof *row);
    struct thread_row **place = row ? ARRAY_PUSH(&spans->threads) : NULL;
    if (!place) {
        free(row);
        return NULL;
    }
    *place = row;
    row->position = spans->threads.count - 1;
    row->tid = thread->tid;
    row->last_ns = row->step_start_ns = spans->window_start_ns;
    update_title(row, thread->name);
    return map_put(&spans->positions, thread->serial, spans->threads.count) ? row : NULL;
}

uint64_t thread_row_innermost(const struct thread_row *thread)
{
    for (size_t at = thread->stack.count; at > 0; at--) {
        const struct open_span *span = &thread->stack.items[at - 1];
        if (span->thread && !span_is_call(span))
            return span->index + 1;
    }
    return 0;
}

int64_t thread_row_step(struct thread_row *thread, int64_t time_ns)
{
    for (size_t at = thread->stack.count;
         at > 0 && thread->stack.items[at - 1].start_ns > thread->step_start_ns; at--)
        thread->stack.items[at - 1].is_on_calls_row |= span_is_call(&thread->stack.items[at - 1]);
    thread->has_stepped = true;
    thread->step_start_ns = thread_row_stamp(thread, time_ns);
    return thread->step_start_ns;
}

struct span_origin thread_row_origin(const struct thread_row *thread)
{
    return thread->stack.count > 0 ? thread->stack.items[thread->stack.count - 1].origin
                                   : (struct span_origin){0};
}

size_t thread_row_operator_args(const struct thread_row *thread, const struct trace_arg **args)
{
    int64_t id = thread_row_origin(thread).operator_id;
    for (size_t at = thread->stack.count; at > 0; at--) {
        const struct open_span *span = &thread->stack.items[at - 1];
        if (span->thread && span->id == id && UINT64_C(1) << span->activity == SIDETRACE_CPU_OP) {
            *args = span->args;
            return span->arg_count;
        }
    }
    return 0;
}

void spans_send_on_thread(struct spans *spans, struct thread_row *thread, struct trace_event *event)
{
    if (!thread->is_titled)
        emitter_name_row(spans->emitter, thread->tid, text_of(thread->title));
    thread->is_titled = true;
    event->tid = thread->tid;
    emitter_send(spans->emitter, event);
}

static void credit_parent(struct thread_row *thread, size_t depth, const struct open_span *span)
{
    if (depth == 0)
        return;
    thread->stack.items[depth - 1].children_ns += span->children_ns;
    thread->stack.items[depth - 1].interpreter_ns += span->interpreter_ns;
}

/* Closes the holes from `depth` up. What ran inside one becomes part of its parent. */
static void close_holes(struct thread_row *thread, size_t depth)
{
    for (size_t at = depth; at < thread->stack.count; at++) {
        const struct open_span *span = &thread->stack.items[at];
        if (span->thread) {
            thread->stack.items[depth++] = *span;
        } else {
            credit_parent(thread, depth, span);
            thread->holes--;
        }
    }
    thread->stack.count = depth;
}

/* Holes wait until they are half of the stack, or ending a queue of spans would be quadratic. */
static void tidy_stack(struct thread_row *thread)
{
    size_t top = thread->stack.count;
    while (top > 0 && !thread->stack.items[top - 1].thread)
        top--;
    close_holes(thread, 2 * thread->holes > thread->stack.count ? 0 : top);
}

static void send_from_stack(struct spans *spans, struct open_span *span, struct trace_event *event)
{
    struct thread_row *thread = span->thread;
    if (span_is_call(span) && !event->is_unfinished && span->start_ns < thread->step_start_ns) {
        if (thread->has_stepped)
            span->is_on_calls_row = true;
        else /* the first step, if there is one, can still begin around it */
            thread->step_start_ns = span->start_ns - TIME_GAP_NS;
    }
    if (span->is_on_calls_row && thread->calls_tid == 0) {
        char title[sizeof thread->title + 8];
        snprintf(title, sizeof title, "%s calls", thread->title);
        thread->calls_tid = emitter_add_row(spans->emitter, text_of(title));
    }
    if (span->is_on_calls_row) {
        event->tid = thread->calls_tid;
        emitter_send(spans->emitter, event);
    } else {
        spans_send_on_thread(spans, thread, event);
    }
    free(span->args);
}

static void send_innermost(struct spans *spans, struct thread_row *thread, int64_t end_ns,
                           bool is_unfinished)
{
    struct open_span *span = &thread->stack.items[--thread->stack.count];
    struct trace_event event = span_event(span, end_ns, is_unfinished);
    span_settle(span, event.duration_ns);
    credit_parent(thread, thread->stack.count, span);
    send_from_stack(spans, span, &event);
    if (thread->holes > 0)
        tidy_stack(thread);
}

/* Takes a span off the thread's row. What ran inside it stays, as part of its parent. */
static void make_async(struct spans *spans, struct thread_row *thread, size_t depth)
{
    struct open_span *span = &thread->stack.items[depth];
    async_spans_add(spans, span);
    span->thread = NULL;
    thread->holes++;
    tidy_stack(thread);
}

/* Ends a span that others, begun inside it, outlive. Those of its own kind become async spans.
 * Between a call and a span of another kind, the call moves to the row of calls. */
static void send_outlived(struct spans *spans, struct thread_row *thread, size_t depth,
                          int64_t end_ns)
{
    struct open_span *span = &thread->stack.items[depth];
    for (struct open_span *inner = thread->stack.items + thread->stack.count - 1; inner > span;
         inner--) {
        if (inner->thread && span_is_call(inner) == span_is_call(span)) {
            async_spans_add(spans, inner);
            inner->thread = NULL;
            thread->holes++;
        } else if (inner->thread) {
            (span_is_call(span) ? span : inner)->is_on_calls_row = true;
        }
    }
    close_holes(thread, depth + 1);
    /* The time from the start of what stays open is that span's. */
    int64_t own_ns = (depth + 1 < thread->stack.count ? span[1].start_ns : end_ns) - span->start_ns;
    int64_t in_calls_ns = 0; /* spent by operators and annotations inside the open calls */
    for (size_t at = depth + 1; at < thread->stack.count; at++)
        in_calls_ns += thread->stack.items[at].children_ns - thread->stack.items[at].interpreter_ns;
    struct trace_event event = span_event(span, end_ns, false);
    event.self_ns =
        span_self_time(span, span_is_call(span) ? own_ns : event.duration_ns - in_calls_ns);
    send_from_stack(spans, span, &event);
    span->thread = NULL;
    span_settle(span, own_ns);
    if (!span_is_call(span)) /* those calls will claim its last stretch for the interpreter */
        span->interpreter_ns -= event.duration_ns - in_calls_ns - own_ns;
    thread->holes++;
    tidy_stack(thread);
}

/* The span's depth on the stack, or the stack's height if it is not there. */
static size_t depth_of(const struct thread_row *thread, uint64_t index)
{
    size_t low = 0;
    size_t high = thread->stack.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (thread->stack.items[middle].index == index)
            return thread->stack.items[middle].thread ? middle : thread->stack.count;
        if (thread->stack.items[middle].index < index)
            low = middle + 1;
        else
            high = middle;
    }
    return thread->stack.count;
}

/* A thread records the calls that were running at the opening only when it next makes one. */
static void backdate(const struct spans *spans, struct thread_row *thread, struct open_span *call)
{
    size_t depth = thread->stack.count - 1;
    bool was_running = call->arg_count == 1 && text_starts(call->args->key, RUNNING_KEY);
    thread->has_called |= !was_running || spans->has_paused || depth >= MAX_BACKDATED ||
                          (depth > 0 && call[-1].start_ns >= spans->window_start_ns);
    if (!thread->has_called)
        call->start_ns =
            spans->window_start_ns - (int64_t)(MAX_BACKDATED - depth) * 2 * TIME_GAP_NS;
}

/* An NVTX range in a named domain is a library's own, such as NCCL's ncclGroupEnd. */
static bool is_library_range(const struct journal_record *begin)
{
    return begin->arg_count > 0 && text_is(begin->args->key, "domain");
}

/* Of what is launched inside the span that begins. As in Kineto, an operator comes before any
 * annotation inside it. */
static struct span_origin origin_inside(struct span_origin origin,
                                        const struct journal_record *begin, int64_t id)
{
    uint64_t activity = UINT64_C(1) << begin->activity;
    if (activity == SIDETRACE_CPU_OP) {
        origin.is_in_operator = true;
        origin.is_in_collective = text_is(begin->name, COLLECTIVE_OPERATOR);
    }
    if (activity == SIDETRACE_CPU_OP || !origin.is_in_operator)
        origin.operator_id = id;
    if (activity == SIDETRACE_USER_ANNOTATION && begin->name_lasts &&
        !(origin.is_in_operator && is_library_range(begin))) {
        origin.annotation_id = id;
        origin.annotation = begin->name;
    }
    return origin;
}

/* As in Kineto, the engine's span around a backward node has the node's first two arguments. */
static void share_sequence_number(struct thread_row *thread, const struct journal_record *node)
{
    if (node->arg_count < 2 || thread->stack.count == 0 || node->args[1].integer == 0 ||
        !text_is(node->args->key, "Sequence number"))
        return;
    struct open_span *engine = &thread->stack.items[thread->stack.count - 1];
    if (!engine->thread || engine->args || !text_starts(engine->name, "autograd::engine::"))
        return;
    struct journal_record numbers = *node;
    numbers.arg_count = 2;
    numbers.name_lasts = true;
    span_keep_texts(engine, &numbers);
}

void spans_begin(struct spans *spans, struct thread_row *thread, const struct journal_record *begin,
                 int64_t time_ns)
{
    if (thread->stack.count - thread->holes == MAX_OPEN)
        while (thread->stack.count > 0)
            make_async(spans, thread, thread->stack.count - 1);
    struct span_origin origin = thread_row_origin(thread);
    uint64_t activity = UINT64_C(1) << begin->activity;
    bool has_id = activity != SIDETRACE_PYTHON_FUNCTION && begin->activity != ACTIVITY_GC;
    /* A vendor's call has its operator's id, as its work will. */
    int64_t id = has_id ? origin.operator_id : 0;
    if (has_id && !(activity & (SIDETRACE_CUDA_RUNTIME | SIDETRACE_CUDA_DRIVER))) {
        id = ++spans->last_id;
        origin = origin_inside(origin, begin, id);
    }
    share_sequence_number(thread, begin);
    struct open_span *span = ARRAY_PUSH(&thread->stack);
    if (span)
        *span = (struct open_span){.thread = thread,
                                   .index = thread->begun++,
                                   .id = id,
                                   .origin = origin,
                                   .start_ns = time_ns,
                                   .name = begin->name,
                                   .activity = begin->activity};
    if (!span || !span_keep_texts(span, begin)) {
        emitter_fail(spans->emitter, -ENOMEM);
        return;
    }
    if (span_is_call(span))
        backdate(spans, thread, span);
    else if (activity == SIDETRACE_USER_ANNOTATION)
        span->task_row =
            tasks_begin(&thread->tasks, spans->emitter, thread->title, begin, span->index, time_ns);
    spans->has_paused |= begin->activity == ACTIVITY_PAUSE;
    if (begin->activity == ACTIVITY_PAUSE || span->task_row != 0)
        make_async(spans, thread, thread->stack.count - 1);
}

void spans_add_gc_result(struct thread_row *thread, const struct journal_record *instant)
{
    struct open_span *span =
        thread->stack.count > 0 ? &thread->stack.items[thread->stack.count - 1] : NULL;
    if (span && span->activity == ACTIVITY_GC && span->arg_count == 2 && instant->arg_count == 1 &&
        instant->args->type == SIDETRACE_ARG_INT)
        span->args[1] = *instant->args;
}

void spans_end(struct spans *spans, struct thread_row *thread, uint64_t begins_ago, int64_t time_ns)
{
    if (begins_ago > thread->begun)
        return;
    uint64_t index = thread->begun - begins_ago;
    size_t depth = depth_of(thread, index);
    if (depth == thread->stack.count)
        async_spans_end(spans, thread, index, time_ns);
    else if (depth == thread->stack.count - 1)
        send_innermost(spans, thread, time_ns, false);
    else
        send_outlived(spans, thread, depth, time_ns);
}

/* False if the span's begin has not been read yet. */
static bool try_end_foreign(struct spans *spans, const struct foreign_end *end)
{
    uint64_t known = map_get(&spans->positions, end->thread);
    struct thread_row *thread = known != 0 ? spans->threads.items[known - 1] : NULL;
    if (!thread || end->index >= thread->begun)
        return false;
    size_t depth = depth_of(thread, end->index);
    if (depth < thread->stack.count)
        make_async(spans, thread, depth);
    async_spans_end(spans, thread, end->index, end->time_ns);
    return true;
}

void spans_end_foreign(struct spans *spans, const struct foreign_end *end)
{
    if (try_end_foreign(spans, end))
        return;
    struct foreign_end *waiting = ARRAY_PUSH(&spans->waiting_ends);
    if (waiting)
        *waiting = *end;
    else
        emitter_fail(spans->emitter, -ENOMEM);
}

void spans_next_round(struct spans *spans)
{
    struct foreign_end *ends = spans->waiting_ends.items;
    size_t left = 0;
    for (size_t at = 0; at < spans->waiting_ends.count; at++)
        if (!try_end_foreign(spans, &ends[at]) && at >= spans->due_count)
            ends[left++] = ends[at];
    spans->due_count = spans->waiting_ends.count = left;
}

static void send_unfinished_from(struct spans *spans, struct thread_row *thread, int64_t start_ns)
{
    while (thread->stack.count > 0 &&
           thread->stack.items[thread->stack.count - 1].start_ns >= start_ns)
        send_innermost(spans, thread, thread_row_stamp(thread, spans->window_end_ns), true);
}

void spans_finish(struct spans *spans)
{
    spans_next_round(spans);
    for (size_t at = 0; at < spans->threads.count; at++) {
        struct thread_row *thread = spans->threads.items[at];
        send_unfinished_from(spans, thread, thread->step_start_ns);
        thread->step_end_ns = thread_row_stamp(thread, spans->window_end_ns);
        send_unfinished_from(spans, thread, INT64_MIN);
    }
    async_spans_send_all(spans);
}

void spans_free(struct spans *spans)
{
    for (size_t at = 0; at < spans->threads.count; at++) {
        free(spans->threads.items[at]->stack.items);
        free(spans->threads.items[at]->async_lanes.items);
        tasks_free(&spans->threads.items[at]->tasks);
        free(spans->threads.items[at]);
    }
    free((void *)spans->threads.items);
    map_free(&spans->positions);
    free(spans->async_spans.items);
    free(spans->waiting_ends.items);
    free(spans->pause_lanes.items);
}
