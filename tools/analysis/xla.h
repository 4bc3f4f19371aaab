/* When XLA works, and when the program calls it, waits for it or has it compile. */
#pragma once

#include "analysis/call.h"
#include "analysis/compilation.h"

enum xla_time {
    XLA_WORKS,
    XLA_IS_CALLED,
    XLA_IS_AWAITED, /* a call waits too, when its queue is full */
    XLA_COMPILES,
    XLA_TIMES
};

struct xla_span {
    struct interval time;
    int64_t row;
    uint8_t role;
    const struct text *function; /* of a jitted call */
};

/* A zeroed one is empty. */
struct xla_activity {
    ARRAY(struct xla_span) spans;
    interval_set operations;
    bool is_lazy; /* torch_xla's: PyTorch's operators only build a graph */
    bool has_jitted_calls;
    /* Whole after xla_finish, and of the thread that calls XLA most. */
    interval_set times[XLA_TIMES];
};

/* The keys that are read of XLA's events. */
#define XLA_ARGS HLO_OP_KEY, HLO_MODULE_KEY, RUN_ID_KEY, PRODUCER_KEY

/* Both return 0 or -ENOMEM. Finishing adds XLA's compilations to the list. */
int xla_add(struct xla_activity *xla, struct string_table *strings, const struct trace_event *event,
            enum call_kind kind);
int xla_finish(struct xla_activity *xla, compilation_list *compilations);
/* Leaves it empty. */
void xla_free(struct xla_activity *xla);
