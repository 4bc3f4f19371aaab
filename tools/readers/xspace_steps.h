/* Finds the steps of an XSpace that XLA wrote, by the rules that count a running job's. */
#pragma once

#include "base/string_table.h"
#include "model/trace.h"

struct step_mark {
    const struct text *function; /* a jitted one, or NULL */
    int64_t number;              /* or SIDETRACE_UNSET */
    int64_t start_ns;
    int64_t end_ns;
};

typedef ARRAY(struct step_mark) step_marks;

/* A zeroed one is empty. */
struct xspace_steps {
    step_marks annotations;
    step_marks syncs;
    step_marks calls;
    int64_t work_end_ns;
    struct string_table names; /* with each function's calls, and each module's time */
};

/* Both return 0 or a negative errno. The steps are ProfilerStep spans on a row of their own. */
int xspace_steps_add(struct xspace_steps *steps, const struct trace_event *event);
int xspace_steps_send(struct xspace_steps *steps, int64_t pid, struct event_consumer *consumer);
void xspace_steps_free(struct xspace_steps *steps);
