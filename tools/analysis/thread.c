#include "analysis/thread.h"

#include "analysis/merge_sort.h"
#include "base/arithmetic.h"

/* Far deeper than samples go. It bounds the walks from a frame to its root. */
enum { MAX_DEPTH = 1024 };

struct open_frame {
    struct frame *frame;
    int64_t end_ns;
};

struct builder {
    struct thread *thread;
    bool knows_states; /* so that only a state's span is a run */
    size_t depth;
    struct open_frame open[MAX_DEPTH];
    int64_t now_ns;
    bool has_failed;
};

static inline bool is_outer(const void *left, const void *right, const void *unused)
{
    (void)unused;
    const struct stack_span *one = left;
    const struct stack_span *other = right;
    int order = compare_integers(one->time.start_ns, other->time.start_ns);
    order = order != 0 ? order : compare_integers(other->time.end_ns, one->time.end_ns);
    return order != 0 ? order < 0 : one->tie_order < other->tie_order;
}

static void add_run(struct builder *builder, struct stack_run run)
{
    struct frame *innermost = builder->open[builder->depth - 1].frame;
    run.time.start_ns = MAX(run.time.start_ns, builder->now_ns);
    if (run.time.end_ns <= run.time.start_ns)
        return;
    struct stack_run *added = ARRAY_PUSH(&builder->thread->runs);
    builder->has_failed |= !added;
    run.stack = innermost;
    if (added)
        *added = run;
    innermost->self_ns = saturating_add(innermost->self_ns, interval_length(run.time));
    builder->now_ns = run.time.end_ns;
}

static void advance_to(struct builder *builder, int64_t time_ns)
{
    while (builder->depth > 0) {
        int64_t end_ns = builder->open[builder->depth - 1].end_ns;
        if (!builder->knows_states)
            add_run(builder, (struct stack_run){.time = {builder->now_ns, MIN(end_ns, time_ns)}});
        if (end_ns > time_ns)
            break;
        builder->depth--;
    }
    builder->now_ns = MAX(builder->now_ns, time_ns);
}

static void open_frame(struct builder *builder, struct frame_tree *frames,
                       const struct stack_span *span, enum frame_source source)
{
    const struct open_frame *around =
        builder->depth > 0 ? &builder->open[builder->depth - 1] : NULL;
    struct frame *frame =
        frame_tree_find(frames, around ? around->frame : builder->thread->root, span->name, source);
    builder->has_failed |= !frame;
    if (frame)
        builder->open[builder->depth++] =
            (struct open_frame){frame, MIN(span->time.end_ns, around ? around->end_ns : NEVER)};
}

int thread_build_runs(struct thread *thread, struct frame_tree *frames, enum frame_source source)
{
    stack_spans *spans = &thread->spans[source];
    struct builder builder = {thread, source == FRAMES_FROM_SAMPLES, .now_ns = INT64_MIN};
    if (!merge_sort(spans->items, spans->count, sizeof *spans->items, is_outer, NULL))
        return -ENOMEM;
    for (const struct stack_span *span = spans->items;
         span < spans->items + spans->count && !builder.has_failed; span++) {
        advance_to(&builder, span->time.start_ns);
        if (span->name && builder.depth < MAX_DEPTH)
            open_frame(&builder, frames, span, source);
        else if (!span->name && builder.depth > 0)
            add_run(&builder, (struct stack_run){span->time, NULL, span->state, span->holds_gil,
                                                 span->samples});
    }
    advance_to(&builder, NEVER);
    return builder.has_failed ? -ENOMEM : 0;
}

size_t thread_run_after(const struct thread *thread, int64_t time_ns)
{
    size_t low = 0;
    for (size_t high = thread->runs.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (thread->runs.items[middle].time.end_ns > time_ns)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

const struct frame *thread_stack_at(const struct thread *thread, int64_t time_ns)
{
    size_t at = thread_run_after(thread, time_ns);
    return at < thread->runs.count && thread->runs.items[at].time.start_ns <= time_ns
               ? thread->runs.items[at].stack
               : NULL;
}

static int by_sequence(const void *left, const void *right)
{
    return compare_integers(((const struct sequence_time *)left)->sequence,
                            ((const struct sequence_time *)right)->sequence);
}

static inline bool has_lower_sequence(const void *left, const void *right, const void *unused)
{
    (void)unused;
    return by_sequence(left, right) < 0;
}

int thread_sort_forward_starts(struct thread *thread)
{
    sequence_times *starts = &thread->forward_starts;
    if (!merge_sort(starts->items, starts->count, sizeof *starts->items, has_lower_sequence, NULL))
        return -ENOMEM;
    size_t kept = 0;
    ARRAY_EACH (start, starts) {
        struct sequence_time *last = kept > 0 ? &starts->items[kept - 1] : NULL;
        if (last && last->sequence == start->sequence)
            last->time_ns = MAX(last->time_ns, start->time_ns);
        else
            starts->items[kept++] = *start;
    }
    starts->count = kept;
    return 0;
}

const struct sequence_time *thread_forward_start(const struct thread *thread, int64_t sequence)
{
    const sequence_times *starts = &thread->forward_starts;
    return starts->count == 0
               ? NULL
               : bsearch(&(struct sequence_time){.sequence = sequence}, starts->items,
                         starts->count, sizeof *starts->items, by_sequence);
}
