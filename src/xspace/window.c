#include "xspace/window.h"

/* A step ends inside the call that ends it. What is left of that call is no call of the next. */
#define SHORTEST_CLIPPED_NS MILLISECOND

int xspace_window_survey(struct xspace_window *window, const struct trace_event *event)
{
    if (event->kind > EVENT_INSTANT)
        return 0;
    if (text_is(event->category, "cuda_runtime") && event->start_ns >= window->program.open_ns &&
        event->start_ns <= window->program.close_ns) {
        int64_t correlation = event_integer(event, "correlation", 0);
        if (window->first_correlation == 0 || correlation < window->first_correlation)
            window->first_correlation = correlation;
        window->last_correlation = MAX(window->last_correlation, correlation);
    }
    return executions_add(&window->executions, &window->program, event);
}

int xspace_window_settle(struct xspace_window *window)
{
    window->work = window->program;
    return executions_choose(&window->executions, &window->work);
}

bool xspace_window_keeps(const struct xspace_window *window, struct trace_event *event,
                         enum xspace_row row)
{
    const struct work_window *program = &window->program;
    int64_t end_ns = event->start_ns + event->duration_ns;
    bool overlaps = end_ns >= program->open_ns && event->start_ns <= program->close_ns;
    if (row == ROW_OF_DEVICE) {
        int64_t correlation = event_integer(event, "correlation", 0);
        return overlaps || (correlation > 0 && correlation >= window->first_correlation &&
                            correlation <= window->last_correlation);
    }
    enum run_verdict verdict = executions_judge(&window->executions, event);
    if (verdict != RUN_UNKNOWN)
        return verdict == RUN_KEPT;
    if (row == ROW_OF_XLA)
        return event->start_ns >= window->work.open_ns && event->start_ns <= window->work.close_ns;
    event->is_clipped = event->start_ns < program->open_ns;
    event->is_unfinished = end_ns > program->close_ns;
    event->start_ns = MAX(event->start_ns, program->open_ns);
    event->duration_ns = MIN(end_ns, program->close_ns) - event->start_ns;
    return overlaps && (!event->is_clipped || event->duration_ns >= SHORTEST_CLIPPED_NS);
}

void xspace_window_free(struct xspace_window *window)
{
    executions_free(&window->executions);
}
