#include "timeline/async_spans.h"

#include "base/arithmetic.h"

#include <stdio.h>
#include <stdlib.h>

static void send_async_span(struct spans *spans, struct open_span *span, int64_t end_ns,
                            bool is_unfinished)
{
    struct trace_event event = span_event(span, end_ns, is_unfinished);
    if (span->task_row != 0 &&
        tasks_end(&span->thread->tasks, spans->emitter, span->task_row, span->index, &event)) {
        free(span->args);
        return;
    }
    char title[sizeof span->thread->title + 8];
    snprintf(title, sizeof title, "%s async", span->thread->title);
    if (span->activity == ACTIVITY_PAUSE)
        emitter_send_on_lane(spans->emitter, &spans->pause_lanes, TEXT("paused"), &event);
    else
        emitter_send_on_lane(spans->emitter, &span->thread->async_lanes, text_of(title), &event);
    free(span->args);
}

static int latest_first(const void *left, const void *right)
{
    return compare_integers(((const struct open_span *)right)->start_ns,
                            ((const struct open_span *)left)->start_ns);
}

void async_spans_send_all(struct spans *spans)
{
    /* In this order each encloses the one before, and they share a row. */
    if (spans->async_spans.count > 0)
        qsort(spans->async_spans.items, spans->async_spans.count, sizeof *spans->async_spans.items,
              latest_first);
    for (size_t at = 0; at < spans->async_spans.count; at++)
        send_async_span(spans, &spans->async_spans.items[at],
                        spans->window_end_ns + (int64_t)at * TIME_GAP_NS, true);
    spans->async_spans.count = 0;
    map_free(&spans->async_span_positions);
}

static uint64_t async_span_key(const struct thread_row *thread, uint64_t index)
{
    return (uint64_t)thread->position << 40 ^ index;
}

void async_spans_add(struct spans *spans, const struct open_span *span)
{
    if (spans->async_spans.count == MAX_OPEN)
        async_spans_send_all(spans);
    struct open_span *async_span = ARRAY_PUSH(&spans->async_spans);
    if (async_span) {
        *async_span = *span;
        async_span->children_ns = async_span->interpreter_ns = 0;
    } else {
        free(span->args);
    }
    if (!async_span ||
        !map_put(&spans->async_span_positions, async_span_key(span->thread, span->index),
                 spans->async_spans.count))
        emitter_fail(spans->emitter, -ENOMEM);
}

void async_spans_end(struct spans *spans, struct thread_row *thread, uint64_t index, int64_t end_ns)
{
    uint64_t position = map_get(&spans->async_span_positions, async_span_key(thread, index));
    if (position == 0 || position > spans->async_spans.count)
        return; /* it was ended before */
    struct open_span *async_span = &spans->async_spans.items[position - 1];
    send_async_span(spans, async_span, end_ns, false);
    *async_span = spans->async_spans.items[--spans->async_spans.count];
    if (!map_put(&spans->async_span_positions,
                 async_span_key(async_span->thread, async_span->index), position))
        emitter_fail(spans->emitter, -ENOMEM);
    map_remove(&spans->async_span_positions, async_span_key(thread, index));
}
