/* Which of an XSpace's events belong to a capture. XLA's session is longer than the window, and XLA
 * runs its work after the call that launched it has returned. */
#pragma once

#include "base/buffer.h"
#include "model/trace.h"

typedef ARRAY(int64_t) time_list;

/* Set the first three members and zero the rest. Then show it every event, and settle it. */
struct xspace_window {
    int64_t open_ns;
    int64_t close_ns;
    bool has_whole_steps;

    time_list launches;
    time_list graph_launches; /* torch_xla's, which come before those, on the program's thread */
    time_list completions;    /* of executions on a CPU */
    /* Of the GPU calls in the window. */
    int64_t first_correlation;
    int64_t last_correlation;
    /* What XLA's own threads begin between these is kept. */
    int64_t work_open_ns;
    int64_t work_close_ns;
};

enum xspace_row { ROW_OF_PROGRAM, ROW_OF_XLA, ROW_OF_DEVICE };

/* 0 or -ENOMEM. */
int xspace_window_survey(struct xspace_window *window, const struct trace_event *event);
/* Also frees its memory. */
void xspace_window_settle(struct xspace_window *window);
/* False if the event is outside. It cuts a span of the program's to the window. */
bool xspace_window_keeps(const struct xspace_window *window, struct trace_event *event,
                         enum xspace_row row);
