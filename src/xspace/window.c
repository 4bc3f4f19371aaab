#include "xspace/window.h"

#include <stdlib.h>

/* A step ends inside the call that ends it. What is left of that call is no call of the next. */
#define SHORTEST_CLIPPED_NS MILLISECOND

static int add_time(time_list *list, int64_t time_ns)
{
    int64_t *added = ARRAY_PUSH(list);
    if (added)
        *added = time_ns;
    return added ? 0 : -ENOMEM;
}

int xspace_window_survey(struct xspace_window *window, const struct trace_event *event)
{
    if (event->kind > EVENT_INSTANT)
        return 0;
    if (text_contains(event->name, "Executable::ExecuteHelper"))
        return add_time(&window->launches, event->start_ns);
    if (text_is(event->name, "ScheduleSyncTensorsGraph"))
        return add_time(&window->graph_launches, event->start_ns);
    if (text_is(event->name, "ThunkExecutor::Execute (wait for completion)"))
        return add_time(&window->completions, event->start_ns + event->duration_ns);
    if (text_is(event->category, "cuda_runtime") && event->start_ns >= window->open_ns &&
        event->start_ns <= window->close_ns) {
        int64_t correlation = event_integer(event, "correlation", 0);
        if (window->first_correlation == 0 || correlation < window->first_correlation)
            window->first_correlation = correlation;
        window->last_correlation = MAX(window->last_correlation, correlation);
    }
    return 0;
}

static int earliest_first(const void *left, const void *right)
{
    int64_t one = *(const int64_t *)left;
    int64_t other = *(const int64_t *)right;
    return (one > other) - (one < other);
}

/* Executions run in the order of their launches, so each launch takes the next completion.
 *
 * Whole steps get as many whole executions as they launched, from the first that mostly ran in
 * them. Any other window gets what ran in it, and the rest of what it launched. */
static void choose_executions(struct xspace_window *window, const time_list *launches)
{
    size_t wanted = 0;
    ARRAY_EACH (launch_ns, launches)
        wanted += *launch_ns >= window->open_ns && *launch_ns <= window->close_ns;
    const time_list *completions = &window->completions;
    bool has_begun = false;
    size_t next = 0;
    for (size_t at = 0; at < launches->count && wanted > 0; at++, next++) {
        int64_t launch_ns = launches->items[at];
        while (next < completions->count && completions->items[next] < launch_ns)
            next++;
        if (next == completions->count) { /* the session ended first */
            window->work_close_ns = NEVER;
            return;
        }
        int64_t start_ns = next > 0 ? MAX(launch_ns, completions->items[next - 1]) : launch_ns;
        int64_t end_ns = completions->items[next];
        if (!window->has_whole_steps) {
            wanted -= launch_ns >= window->open_ns;
            window->work_close_ns = MAX(window->close_ns, end_ns);
        } else if (has_begun || start_ns / 2 + end_ns / 2 >= window->open_ns) {
            window->work_open_ns = has_begun ? window->work_open_ns : start_ns;
            window->work_close_ns = end_ns;
            has_begun = true;
            wanted--;
        }
    }
}

void xspace_window_settle(struct xspace_window *window)
{
    time_list *lists[] = {&window->launches, &window->graph_launches, &window->completions};
    for (size_t at = 0; at < COUNT_OF(lists); at++)
        if (lists[at]->count > 0)
            qsort(lists[at]->items, lists[at]->count, sizeof(int64_t), earliest_first);
    window->work_open_ns = window->open_ns;
    window->work_close_ns = window->close_ns;
    if (window->completions.count > 0)
        choose_executions(window, lists[window->graph_launches.count > 0]);
    for (size_t at = 0; at < COUNT_OF(lists); at++) {
        free(lists[at]->items);
        *lists[at] = (time_list){0};
    }
}

bool xspace_window_keeps(const struct xspace_window *window, struct trace_event *event,
                         enum xspace_row row)
{
    int64_t end_ns = event->start_ns + event->duration_ns;
    bool overlaps = end_ns >= window->open_ns && event->start_ns <= window->close_ns;
    if (row == ROW_OF_DEVICE) {
        int64_t correlation = event_integer(event, "correlation", 0);
        return overlaps || (correlation > 0 && correlation >= window->first_correlation &&
                            correlation <= window->last_correlation);
    }
    if (row == ROW_OF_XLA)
        return event->start_ns <= window->work_close_ns &&
               (event->start_ns >= window->work_open_ns ||
                (!window->has_whole_steps && end_ns > window->open_ns));
    event->is_clipped = event->start_ns < window->open_ns;
    event->is_unfinished = end_ns > window->close_ns;
    event->start_ns = MAX(event->start_ns, window->open_ns);
    event->duration_ns = MIN(end_ns, window->close_ns) - event->start_ns;
    return overlaps && (!event->is_clipped || event->duration_ns >= SHORTEST_CLIPPED_NS);
}
