/* Which of an XSpace's events belong to a capture. XLA's session is longer than the window, and XLA
 * runs its work after the call that launched it has returned. */
#pragma once

#include "xspace/executions.h"

/* Set the first member and zero the rest. Then show it every event, and settle it. */
struct xspace_window {
    struct work_window program;
    struct work_window work; /* what XLA's own threads begin in it is kept */
    struct executions executions;
    /* Of the GPU calls in the window. */
    int64_t first_correlation;
    int64_t last_correlation;
};

enum xspace_row { ROW_OF_PROGRAM, ROW_OF_XLA, ROW_OF_DEVICE };

/* Both return 0 or -ENOMEM. */
int xspace_window_survey(struct xspace_window *window, const struct trace_event *event);
int xspace_window_settle(struct xspace_window *window);
/* False if the event is outside. It cuts a span of the program's to the window. */
bool xspace_window_keeps(const struct xspace_window *window, struct trace_event *event,
                         enum xspace_row row);
void xspace_window_free(struct xspace_window *window);
