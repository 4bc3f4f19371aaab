#include "timeline/async_spans.h"

#include <stdio.h>
#include <stdlib.h>

static void send_stray(struct spans *spans, struct open_span *span, int64_t end_ns,
                       bool is_unfinished)
{
    struct trace_event event = span_event(span, end_ns, is_unfinished);
    if (span->task_row != 0 &&
        tasks_end(&span->thread->tasks, spans->outlet, span->task_row, span->index, &event)) {
        free(span->args);
        return;
    }
    char title[sizeof span->thread->title + 8];
    snprintf(title, sizeof title, "%s async", span->thread->title);
    if (span->activity == ACTIVITY_PAUSE)
        outlet_send_on_lane(spans->outlet, &spans->pause_lanes, TEXT("paused"), &event);
    else
        outlet_send_on_lane(spans->outlet, &span->thread->async_lanes, text_of(title), &event);
    free(span->args);
}

static int latest_first(const void *left, const void *right)
{
    int64_t left_ns = ((const struct open_span *)left)->start_ns;
    int64_t right_ns = ((const struct open_span *)right)->start_ns;
    return (left_ns < right_ns) - (left_ns > right_ns);
}

void strays_send_all(struct spans *spans)
{
    /* In this order each encloses the one before, and they share a row. */
    if (spans->strays.count > 0)
        qsort(spans->strays.items, spans->strays.count, sizeof *spans->strays.items, latest_first);
    for (size_t at = 0; at < spans->strays.count; at++)
        send_stray(spans, &spans->strays.items[at],
                   spans->window_end_ns + (int64_t)at * TIME_GAP_NS, true);
    spans->strays.count = 0;
    map_free(&spans->stray_positions);
}

static uint64_t stray_key(const struct thread_row *thread, uint64_t index)
{
    return (uint64_t)thread->position << 40 ^ index;
}

void strays_add(struct spans *spans, const struct open_span *span)
{
    if (spans->strays.count == MOST_OPEN)
        strays_send_all(spans);
    struct open_span *stray = ARRAY_PUSH(&spans->strays);
    if (stray) {
        *stray = *span;
        stray->children_ns = stray->interpreter_ns = 0;
    } else {
        free(span->args);
    }
    if (!stray || !map_put(&spans->stray_positions, stray_key(span->thread, span->index),
                           spans->strays.count))
        outlet_fail(spans->outlet, -ENOMEM);
}

void strays_end(struct spans *spans, struct thread_row *thread, uint64_t index, int64_t end_ns)
{
    uint64_t position = map_get(&spans->stray_positions, stray_key(thread, index));
    if (position == 0 || position > spans->strays.count)
        return; /* it was ended before */
    struct open_span *stray = &spans->strays.items[position - 1];
    send_stray(spans, stray, end_ns, false);
    *stray = spans->strays.items[--spans->strays.count];
    if (!map_put(&spans->stray_positions, stray_key(stray->thread, stray->index), position))
        outlet_fail(spans->outlet, -ENOMEM);
    map_remove(&spans->stray_positions, stray_key(thread, index));
}
