/* Joins calls to their callers, frames, allocations and device work, as torch.profiler does. Events
 * come in no order, so it holds about 250 bytes for each. A zeroed tree is empty. */
#pragma once

#include "analysis/call.h"
#include "analysis/span_list.h"

struct call_tree {
    ARRAY(struct call) calls;
    struct span_list all_spans; /* of the host */
    struct span_list shown_spans;
    bool has_frames;
    struct call **ordered; /* the shown spans' calls, parents first */
    size_t ordered_count;
};

/* Each returns 0 or -ENOMEM. No call may be added after linking. */
int call_tree_add(struct call_tree *tree, const struct call *call, const struct trace_event *event);
int call_tree_link(struct call_tree *tree);
/* Leaves it empty. */
void call_tree_free(struct call_tree *tree);

/* Appends the names of at most `depth` frames, innermost first, each followed by a NUL. */
void call_add_stack(struct buffer *out, const struct call *call, size_t depth);
