#include "analysis/threads.h"

#include "base/number.h"

const struct thread *threads_find(const struct threads *threads, int64_t pid, int64_t tid)
{
    uint32_t position = row_table_find(&threads->rows, pid, tid, 0);
    return position < threads->all.count ? &threads->all.items[position] : NULL;
}

static struct thread *thread_of(struct threads *threads, int64_t pid, int64_t tid)
{
    uint32_t position = row_table_take(&threads->rows, pid, tid, 0);
    if (position == threads->all.count && ARRAY_PUSH(&threads->all))
        threads->all.items[position] = (struct thread){.pid = pid, .tid = tid};
    return position < threads->all.count ? &threads->all.items[position] : NULL;
}

/* MARKS for none. The span "nccl:..." only queues the kernel that does the work. */
static enum mark mark_named(struct text name)
{
    static const struct {
        const char *prefix;
        enum mark mark;
    } rules[] = {
        {"autograd::engine::evaluate_function", MARK_BACKWARD},
        {"Optimizer.", MARK_OPTIMIZER},
        {"enumerate(DataLoader)", MARK_DATA},
        {"c10d::", MARK_COLLECTIVE_CALL},
        {"_c10d_functional::", MARK_COLLECTIVE_CALL},
        {"nccl:", MARK_COLLECTIVE_CALL},
        {"gloo:", MARK_COMMUNICATION},
        {"mpi:", MARK_COMMUNICATION},
        {COMPILE_SPAN, MARK_COMPILE},
        {"_compile.compile_inner", MARK_COMPILE},
        {"entire_frame_compile", MARK_COMPILE},
        {"phase: checkpoint", MARK_CHECKPOINT},
        {"phase: evaluation", MARK_EVALUATION},
        {"phase: callbacks", MARK_CALLBACKS},
    };
    for (size_t at = 0; at < COUNT_OF(rules); at++)
        if (text_starts(name, rules[at].prefix))
            return rules[at].mark;
    return MARKS;
}

/* The name is without "aten::". MARKS for none. */
static enum mark mark_of_aten(struct text name)
{
    static const struct {
        const char *name;
        enum mark mark;
    } rules[] = {
        {"ones", MARK_FILL},      {"zeros", MARK_FILL},      {"full", MARK_FILL},
        {"ones_like", MARK_FILL}, {"zeros_like", MARK_FILL}, {"full_like", MARK_FILL},
        {"new_ones", MARK_FILL},  {"new_zeros", MARK_FILL},  {"new_full", MARK_FILL},
        {"eye", MARK_FILL},       {"arange", MARK_FILL},     {"linspace", MARK_FILL},
        {"tril", MARK_TRIANGLE},  {"triu", MARK_TRIANGLE},   {"tril_", MARK_TRIANGLE},
        {"triu_", MARK_TRIANGLE}, {"cat", MARK_CONCAT},      {"isnan", MARK_NAN_CHECK},
        {"ne", MARK_NAN_CHECK},   {"any", MARK_NAN_CHECK},   {"_is_any_true", MARK_NAN_CHECK},
    };
    for (size_t at = 0; name.length > 0 && at < COUNT_OF(rules); at++)
        if (name.bytes[0] == rules[at].name[0] && text_is(name, rules[at].name))
            return rules[at].mark;
    return MARKS;
}

static int note_sequence(struct thread *thread, const struct trace_event *event, enum mark mark)
{
    int64_t sequence = event_integer(event, SEQUENCE_KEY, -1);
    bool is_backward = mark == MARK_BACKWARD;
    if (sequence < 0 || (!is_backward && event_integer(event, THREAD_KEY, 0) != 0))
        return 0;
    struct sequence_time *added =
        ARRAY_PUSH(is_backward ? &thread->backward_ends : &thread->forward_starts);
    struct interval time = interval_of_event(event);
    if (added)
        *added = (struct sequence_time){sequence, is_backward ? time.end_ns : time.start_ns};
    return added ? 0 : -ENOMEM;
}

static int add_marks(struct thread *thread, const struct trace_event *event, enum call_kind kind)
{
    struct interval time = interval_of_event(event);
    const size_t prefix = strlen("aten::");
    bool is_aten = text_starts(event->name, "aten::");
    bool is_usual = kind == CALL_VENDOR || is_aten;
    enum mark mark = kind == CALL_GC ? MARK_GC : is_usual ? MARKS : mark_named(event->name);
    enum mark own =
        is_aten && kind == CALL_OPERATOR
            ? mark_of_aten((struct text){event->name.bytes + prefix, event->name.length - prefix})
            : mark;
    int err = own != MARKS ? intervals_add(&thread->marks[own], time) : 0;
    if (err == 0 && kind == CALL_OPERATOR)
        err = note_sequence(thread, event, mark);
    if (err || (kind != CALL_OPERATOR && kind != CALL_VENDOR) ||
        (mark != MARKS && mark != MARK_COLLECTIVE_CALL))
        return err;
    bool is_kernel = is_usual || text_contains(event->name, "::");
    return intervals_add(&thread->marks[is_kernel ? MARK_KERNEL_OPERATOR : MARK_OPERATOR], time);
}

static int add_stack_span(struct threads *threads, struct thread *thread,
                          const struct trace_event *event, enum frame_source source)
{
    struct stack_span *span = ARRAY_PUSH(&thread->spans[source]);
    if (!span)
        return -ENOMEM;
    span->time = interval_of_event(event);
    /* Kineto lists a span before those inside it, and sidetrace lists it after them. */
    int32_t position = (int32_t)(thread->spans[source].count % INT32_MAX);
    span->tie_order = source == FRAMES_FROM_SAMPLES ? -position : position;
    enum thread_state state;
    if (source == FRAMES_FROM_CALLS || !thread_state_of_span(event->name, &state)) {
        span->name = string_table_intern(&threads->strings, event->name);
        return span->name ? 0 : -ENOMEM;
    }
    span->state = (uint8_t)state;
    span->tie_order = INT32_MAX;
    span->holds_gil = event_find_arg(event, HOLDS_GIL_KEY, SIDETRACE_ARG_BOOL) != NULL;
    int64_t samples = event_integer(event, SAMPLES_KEY, 0);
    span->samples = (uint16_t)(samples < 0 ? 0 : MIN(samples, UINT16_MAX));
    threads->samples = saturating_add(threads->samples, samples);
    threads->discarded = saturating_add(threads->discarded, event_integer(event, DISCARDED_KEY, 0));
    threads->sampled_ns = saturating_add(threads->sampled_ns, event->duration_ns);
    return 0;
}

uint64_t merged_rank_key(struct text title)
{
    const size_t prefix = strlen("rank ");
    if (!text_starts(title, "rank ") || title.length == prefix || title.bytes[prefix] < '0' ||
        title.bytes[prefix] > '9')
        return 0;
    const char *colon = memchr(title.bytes, ':', title.length);
    title.length = colon ? (size_t)(colon - title.bytes) : title.length;
    return hash_text(title) | 1;
}

int threads_add(struct threads *threads, const struct trace_event *event, enum call_kind kind)
{
    if (event->kind == EVENT_CHILD_NAME || event->kind == EVENT_ROW_NAME) {
        uint64_t rank = merged_rank_key(event->name);
        if (rank != 0 && !map_put(&threads->merged_ranks, rank, 1))
            return -ENOMEM;
    }
    if (event->kind == EVENT_CHILD_NAME)
        return map_put(&threads->children, (uint64_t)event->pid, 1) ? 0 : -ENOMEM;
    bool is_title = event->kind == EVENT_ROW_NAME;
    if (!is_title && !call_kind_is_on_host(kind))
        return 0;
    bool is_of_samples = (is_title || kind == CALL_SAMPLE) && event->tid >= SAMPLE_ROW_OFFSET &&
                         event->tid < (int64_t)2 * SAMPLE_ROW_OFFSET;
    struct thread *thread =
        thread_of(threads, event->pid, event->tid - (is_of_samples ? SAMPLE_ROW_OFFSET : 0));
    if (!thread)
        return -ENOMEM;
    if (is_title) { /* that of its samples has Python's name for it */
        if (is_of_samples || !thread->title)
            thread->title = string_table_intern(&threads->strings, event->name);
        return 0;
    }
    if (kind == CALL_STEP) {
        thread->steps_ns = saturating_add(thread->steps_ns, event->duration_ns);
        return 0;
    }
    if (kind == CALL_SAMPLE || kind == CALL_PYTHON)
        return add_stack_span(threads, thread, event,
                              kind == CALL_SAMPLE ? FRAMES_FROM_SAMPLES : FRAMES_FROM_CALLS);
    return add_marks(thread, event, kind);
}

/* Calls that cross the edge of a step or a span lie on a row "thread N (name) calls". */
static int gather_calls(struct threads *threads, size_t position)
{
    struct thread row = threads->all.items[position];
    if (!row.title || !text_starts(*row.title, "thread ") || !text_contains(*row.title, ") calls"))
        return 0;
    struct text digits = {row.title->bytes + strlen("thread "), 0};
    while (digits.bytes[digits.length] >= '0' && digits.bytes[digits.length] <= '9')
        digits.length++;
    int64_t tid;
    if (number_scaled(digits, 1, &tid) != 0 || tid == row.tid)
        return 0;
    struct thread *owner = thread_of(threads, row.pid, tid);
    const stack_spans *calls = &row.spans[FRAMES_FROM_CALLS];
    for (size_t at = 0; at < calls->count; at++) {
        struct stack_span *moved = owner ? ARRAY_PUSH(&owner->spans[FRAMES_FROM_CALLS]) : NULL;
        if (!moved)
            return -ENOMEM;
        *moved = calls->items[at];
    }
    threads->all.items[position].spans[FRAMES_FROM_CALLS].count = 0;
    return 0;
}

/* The part of "thread N (name) samples" in parentheses, or else the id. */
static const struct text *name_of(struct threads *threads, const struct thread *thread)
{
    struct text title = thread->title ? *thread->title : TEXT("");
    const char *open = memchr(title.bytes, '(', title.length);
    const char *close = memrchr(title.bytes, ')', title.length);
    struct buffer name = {0};
    if (open && close && close > open + 1)
        buffer_add(&name, open + 1, (size_t)(close - open - 1));
    else
        buffer_add_integer(&name, thread->tid);
    const struct text *interned = string_table_intern(&threads->strings, buffer_text(&name));
    buffer_free(&name);
    return interned;
}

static int follow_stacks(struct threads *threads, struct thread *thread)
{
    if (thread->spans[threads->source].count == 0)
        return 0;
    const struct text *name = name_of(threads, thread);
    thread->root = name ? frame_tree_add_root(&threads->frames, name) : NULL;
    return thread->root ? thread_build_runs(thread, &threads->frames, threads->source) : -ENOMEM;
}

static void free_spans(struct thread *thread)
{
    for (size_t source = 0; source < COUNT_OF(thread->spans); source++) {
        free(thread->spans[source].items);
        thread->spans[source] = (stack_spans){0};
    }
}

int threads_finish(struct threads *threads)
{
    int err = 0;
    threads->source = threads->sampled_ns > 0 ? FRAMES_FROM_SAMPLES : FRAMES_FROM_CALLS;
    for (size_t at = 0; err == 0 && threads->source == FRAMES_FROM_CALLS && at < threads->all.count;
         at++)
        err = gather_calls(threads, at);
    for (size_t at = 0; err == 0 && at < threads->all.count; at++) {
        struct thread *thread = &threads->all.items[at];
        thread->is_in_child = map_get(&threads->children, (uint64_t)thread->pid) != 0;
        for (size_t mark = 0; mark < MARKS; mark++)
            intervals_merge(&thread->marks[mark]);
        err = follow_stacks(threads, thread);
        err = err ? err : thread_sort_forward_starts(thread);
        free_spans(thread);
    }
    return err;
}

enum { SIGNS = 7 };

/* The strongest first. */
static void list_signs_of_training(const struct thread *thread, int64_t signs[SIGNS])
{
    const interval_set *marks = thread->marks;
    bool is_active = thread->runs.count > 0;
    for (size_t mark = 0; mark < MARKS; mark++)
        is_active |= mark != MARK_COMMUNICATION && marks[mark].count > 0;
    const int64_t found[SIGNS] = {
        is_active,
        thread->steps_ns,
        !thread->is_in_child,
        marks[MARK_OPTIMIZER].count > 0,
        intervals_length(&marks[MARK_KERNEL_OPERATOR]) - intervals_length(&marks[MARK_BACKWARD]) > 0
            ? intervals_length(&marks[MARK_KERNEL_OPERATOR])
            : 0,
        thread->tid == thread->pid &&
            thread->runs.count > 2, /* else it only waits for the others */
        (int64_t)thread->runs.count + (thread->tid == thread->pid),
    };
    memcpy(signs, found, sizeof found);
}

struct thread *threads_find_training(const struct threads *threads)
{
    struct thread *best = NULL;
    int64_t best_signs[SIGNS] = {0};
    for (size_t at = 0; at < threads->all.count; at++) {
        int64_t signs[SIGNS];
        list_signs_of_training(&threads->all.items[at], signs);
        size_t first = 0;
        while (first + 1 < SIGNS && signs[first] == best_signs[first])
            first++;
        if (!best || signs[first] > best_signs[first]) {
            best = &threads->all.items[at];
            memcpy(best_signs, signs, sizeof signs);
        }
    }
    return best;
}

void threads_free_marks(struct threads *threads)
{
    for (size_t at = 0; at < threads->all.count; at++) {
        struct thread *thread = &threads->all.items[at];
        for (size_t mark = 0; mark < MARKS; mark++) {
            free(thread->marks[mark].items);
            thread->marks[mark] = (interval_set){0};
        }
        free(thread->forward_starts.items);
        free(thread->backward_ends.items);
        thread->forward_starts = thread->backward_ends = (sequence_times){0};
    }
}

void threads_free(struct threads *threads)
{
    threads_free_marks(threads);
    for (size_t at = 0; at < threads->all.count; at++) {
        free_spans(&threads->all.items[at]);
        free(threads->all.items[at].runs.items);
    }
    free(threads->all.items);
    row_table_free(&threads->rows);
    map_free(&threads->children);
    map_free(&threads->merged_ranks);
    frame_tree_free(&threads->frames);
    string_table_free(&threads->strings);
}
