/* Which runs of XLA's programs on a CPU belong to a window. Nothing in the trace links a run to the
 * call that launched it, which may have returned many steps earlier, so they are matched by count.
 */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "model/trace.h"

struct execution {
    uint64_t function; /* a hash of its name; 0 for torch_xla's graphs */
    int64_t start_ns;
    int64_t end_ns;
    int64_t operations;
    int64_t run_id; /* 0 in an older XLA */
};

typedef ARRAY(int64_t) time_list;

/* A zeroed one is empty. */
struct executions {
    ARRAY(struct execution) all;
    struct map runs;     /* from a run_id to a position plus one; once chosen, to a verdict */
    struct map launches; /* from a function to its calls in the window */
    int64_t row;
    int64_t call_end_ns; /* of the last jitted call on that row */

    /* Without run ids, one run is told from the next by time. */
    time_list operations;
    time_list completions;
    int64_t operations_row; /* of the last operation */
    int64_t row_start_ns;   /* of the first on that row */
    int64_t first_run_ns;   /* the start of the first run whose end is recorded */
};

struct work_window {
    int64_t open_ns;
    int64_t close_ns;
    bool has_whole_steps;
};

/* Both return 0 or -ENOMEM. Choosing moves the window to where the chosen runs are. */
int executions_add(struct executions *executions, const struct work_window *window,
                   const struct trace_event *event);
int executions_choose(struct executions *executions, struct work_window *window);

enum run_verdict { RUN_UNKNOWN, RUN_KEPT, RUN_LEFT_OUT };

enum run_verdict executions_judge(const struct executions *executions,
                                  const struct trace_event *event);
void executions_free(struct executions *executions);
