/* Each collective that a rank ran, on a device or on the host. */
#pragma once

#include "analysis/linked_spans.h"
#include "analysis/view_table.h"

struct collective_call {
    struct interval time;
    int64_t launched_ns;
    int64_t step;   /* the number of the whole step that launched it, or SIDETRACE_UNSET */
    uint32_t row;   /* in the view, which has its name, group and size */
    bool is_paired; /* a send or a receive */
    uint64_t group; /* equal on all of the group's ranks; the same for all that name none */
};

/* In the order of their starts. A zeroed one is empty, and `items` is the owner's to free. */
typedef ARRAY(struct collective_call) collective_calls;

/* Both return 0 or -ENOMEM. The first is for a span that runs on the host. */
int collective_calls_add(collective_calls *calls, struct view_table *view,
                         const struct label *label, struct interval time);
int collective_calls_finish(collective_calls *calls, struct view_table *view,
                            const struct linked_spans *linked);

/* The bytes that cross each rank's link for one call, as nccl-tests counts them; 0 if not known. */
double collective_bus_bytes(const struct view_row *row);
