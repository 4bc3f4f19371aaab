#include "analysis/call_tree.h"

#include <stdlib.h>

int call_tree_add(struct call_tree *tree, const struct call *call, const struct trace_event *event)
{
    struct call *added = ARRAY_PUSH(&tree->calls);
    if (!added)
        return -ENOMEM;
    *added = *call;
    if (call->kind == CALL_DEVICE_WORK || call->kind == CALL_DEVICE_ANNOTATION)
        return 0;
    struct span span = {interval_of_event(event), .label = (uint32_t)(tree->calls.count - 1)};
    tree->has_frames |= call->kind == CALL_PYTHON;
    int err = span_list_add(&tree->all_spans, span, event->pid, event->tid, 0);
    /* In Kineto's traces an annotation outlives the Python call that begins it, and would be cut.
     */
    return err || call->is_hidden
               ? err
               : span_list_add(&tree->shown_spans, span, event->pid, event->tid, 0);
}

/* The call, or the one that it was folded into. */
static struct call *shown(struct call *call)
{
    while (call && call->is_hidden)
        call = call->parent;
    return call;
}

static void set_frame(void *context, const struct span *parent, const struct span *child,
                      int64_t covered_ns)
{
    (void)covered_ns;
    struct call *calls = context;
    struct call *around = parent ? &calls[parent->label] : NULL;
    if (around)
        calls[child->label].frame = around->kind == CALL_PYTHON ? around : around->frame;
}

static void set_parent(void *context, const struct span *parent, const struct span *child,
                       int64_t covered_ns)
{
    struct call_tree *tree = context;
    struct call *call = &tree->calls.items[child->label];
    tree->ordered[tree->ordered_count++] = call;
    if (!parent)
        return;
    call->parent = &tree->calls.items[parent->label];
    call->parent->children += call->kind != CALL_MEMORY;
    cost_add(&call->parent->self, (struct cost){.time_ns = -covered_ns});
}

/* Hides allocations in their callers, and an operator that only dispatched again in the first. */
static void fold(struct call *call)
{
    struct call *parent = call->parent = shown(call->parent);
    if (!parent)
        return;
    if (call->kind != CALL_MEMORY) {
        if (parent->children != 1 || parent->name != call->name)
            return;
        parent->children = call->children;
    }
    call->is_hidden = true;
    cost_add(&parent->self, call->self);
}

/* Autocast and dispatch modes call an operator again, and only that call does the arithmetic. */
static void count_flops_once(const struct call *call)
{
    if (call->flops == 0 || call->is_hidden)
        return;
    struct call *around = call->parent;
    while (around && around->flops == 0)
        around = around->parent;
    if (around && around->name == call->name)
        around->flops = 0;
}

static uint64_t sequence_key(const struct call *call)
{
    return (uint64_t)call->pid << 40 ^ (uint64_t)call->sequence;
}

static struct call *call_in(const struct call_tree *tree, const struct map *map, uint64_t key)
{
    uint64_t position = map_get(map, key);
    return position != 0 ? &tree->calls.items[position - 1] : NULL;
}

static bool put_call(const struct call_tree *tree, struct map *map, uint64_t key,
                     const struct call *call)
{
    return map_put(map, key, (uint64_t)(call - tree->calls.items) + 1);
}

/* Backward operators take the stack of the forward operator that made their node. */
static bool trace_back(struct call_tree *tree)
{
    struct map forwards = {0};
    bool is_ok = true;
    for (size_t at = 0; is_ok && at < tree->ordered_count; at++) {
        const struct call *call = tree->ordered[at];
        if (call->frame && call->sequence >= 0 && !call->is_backward &&
            !(call->parent && call->parent->is_backward))
            is_ok = put_call(tree, &forwards, sequence_key(call), call);
    }
    for (size_t at = 0; at < tree->ordered_count && forwards.count > 0; at++) {
        struct call *call = tree->ordered[at];
        const struct call *forward =
            call->is_backward ? call_in(tree, &forwards, sequence_key(call)) : NULL;
        if (!forward && call->parent && call->parent->is_backward)
            forward = call->parent;
        if (forward && call->kind != CALL_PYTHON) {
            call->frame = forward->frame;
            call->is_backward = true;
        }
    }
    map_free(&forwards);
    return is_ok;
}

static bool credit_device_work(struct call_tree *tree)
{
    struct map launchers = {0};
    bool is_ok = true;
    for (size_t at = 0; is_ok && at < tree->ordered_count; at++) {
        const struct call *call = tree->ordered[at];
        /* Processes may share ids, and then the one that called the vendor is meant. */
        if (call->id != 0 && call->kind == CALL_VENDOR && call->parent)
            is_ok = put_call(tree, &launchers, (uint64_t)call->id, call->parent);
        else if (call->id != 0 && call->kind != CALL_VENDOR && call->kind != CALL_MEMORY &&
                 map_get(&launchers, (uint64_t)call->id) == 0)
            is_ok = put_call(tree, &launchers, (uint64_t)call->id, call);
    }
    for (size_t at = 0; at < tree->calls.count; at++) {
        struct call *work = &tree->calls.items[at];
        if (work->kind == CALL_DEVICE_WORK &&
            (work->parent = shown(call_in(tree, &launchers, (uint64_t)work->id))))
            cost_add(&work->parent->self, work->self);
    }
    map_free(&launchers);
    return is_ok;
}

/* Time on the host is measured. The rest is the sum over a call and those inside it. */
static void add_up(struct call_tree *tree)
{
    for (size_t at = 0; at < tree->ordered_count; at++) {
        struct call *call = tree->ordered[at];
        int64_t time_ns = call->total.time_ns;
        call->total = call->self;
        call->total.time_ns = time_ns;
    }
    for (size_t at = tree->ordered_count; at-- > 0;) {
        const struct call *call = tree->ordered[at];
        struct cost inside = call->total;
        inside.time_ns = 0;
        if (call->parent && !call->is_hidden)
            cost_add(&call->parent->total, inside);
    }
}

int call_tree_link(struct call_tree *tree)
{
    tree->ordered = (struct call **)calloc(tree->shown_spans.all.count + 1, sizeof *tree->ordered);
    if (!tree->ordered)
        return -ENOMEM;
    if ((tree->has_frames && span_list_nest(&tree->all_spans, set_frame, tree->calls.items) != 0) ||
        span_list_nest(&tree->shown_spans, set_parent, tree) != 0)
        return -ENOMEM;
    for (size_t at = 0; at < tree->ordered_count; at++) {
        fold(tree->ordered[at]);
        count_flops_once(tree->ordered[at]);
    }
    if (!trace_back(tree) || !credit_device_work(tree))
        return -ENOMEM;
    add_up(tree);
    return 0;
}

void call_tree_free(struct call_tree *tree)
{
    free(tree->calls.items);
    span_list_free(&tree->all_spans);
    span_list_free(&tree->shown_spans);
    free((void *)tree->ordered);
    *tree = (struct call_tree){0};
}

void call_add_stack(struct buffer *out, const struct call *call, size_t depth)
{
    for (const struct call *frame = call->frame; frame && depth > 0;
         frame = frame->frame, depth--) {
        buffer_add(out, frame->name->bytes, frame->name->length);
        buffer_add_byte(out, '\0');
    }
}
