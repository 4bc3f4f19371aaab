#include "analysis/frame_tree.h"

#include <stdlib.h>

#include "analysis/frame_names.h"

static bool is_in(const struct frame *frame, const char *file)
{
    return text_contains(frame->place.file, file);
}

static bool is_file(const struct frame *frame, const char *name)
{
    return !frame->is_users && text_is(file_base_name(frame->place.file), name);
}

/* What the frame tells by itself. */
static enum context context_of(const struct frame *frame)
{
    static const struct {
        const char *file;
        const char *function; /* NULL for any */
        enum context context;
    } rules[] = {
        {"torch/nn/modules/module.py", "_call_impl", CONTEXT_FORWARD},
        {"torch/nn/modules/module.py", "_wrapped_call_impl", CONTEXT_FORWARD},
        {"torch/optim/", NULL, CONTEXT_OPTIMIZER},
        {"torch/nn/utils/clip_grad.py", NULL, CONTEXT_OPTIMIZER},
        {"torch/amp/grad_scaler.py", "step", CONTEXT_OPTIMIZER},
        {"torch/_tensor.py", "backward", CONTEXT_BACKWARD},
        {"torch/autograd/__init__.py", NULL, CONTEXT_BACKWARD},
        {"torch/utils/data/", NULL, CONTEXT_DATA},
        {"accelerate/data_loader.py", NULL, CONTEXT_DATA},
        {"torch/distributed/distributed_c10d.py", NULL, CONTEXT_COLLECTIVE},
        {"torch/_dynamo/convert_frame.py", NULL, CONTEXT_COMPILE},
    };
    enum context own = text_starts(*frame->name, "nn.Module: ") ? CONTEXT_FORWARD : CONTEXT_NONE;
    for (size_t at = 0; at < COUNT_OF(rules); at++)
        if (is_in(frame, rules[at].file) &&
            (!rules[at].function || text_is(frame->place.function, rules[at].function)))
            own = rules[at].context;
    return own;
}

static bool awaits_result(const struct frame *frame)
{
    struct text function = frame->place.function;
    return ((is_file(frame, "queue.py") || is_file(frame, "queues.py")) &&
            text_is(function, "get")) ||
           (is_file(frame, "threading.py") && text_is(function, "join")) ||
           is_in(frame, "concurrent/futures/_base.py") || is_in(frame, "multiprocessing/pool.py") ||
           (is_in(frame, "multiprocessing/connection.py") && text_is(function, "recv"));
}

static bool is_called_by_autograd(const struct frame *frame)
{
    for (frame = frame->caller; frame && !frame->is_users; frame = frame->caller)
        if (is_in(frame, "torch/autograd/"))
            return true;
    return false;
}

static bool is_comprehension(struct text function)
{
    return text_is(function, "<genexpr>") || text_is(function, "<listcomp>") ||
           text_is(function, "<dictcomp>") || text_is(function, "<setcomp>");
}

static void describe(struct frame *frame, file_patterns mine, enum frame_source source)
{
    const struct frame *caller = frame->caller;
    struct code_place *place = &frame->place;
    if (is_comprehension(place->function) && text_equals(place->file, caller->place.file))
        place->function = caller->place.function;
    frame->function_key = hash_add(hash_text(place->file), (int64_t)hash_text(place->function));
    frame->line_key = hash_add(frame->function_key, place->line) | 1;
    const struct frame *outer = caller->shown;
    bool has_users = outer && outer->is_users;
    /* Below a real file, "<string>" is what a library made, such as a dataclass's __init__. */
    bool is_generated =
        text_is(place->file, "<string>") && outer && !text_is(outer->place.file, "<string>");
    frame->is_users =
        !is_generated && file_counts_as_users(place->file, source == FRAMES_FROM_CALLS, mine);
    frame->shown = frame->is_users || (!has_users && place->file.length > 0) ? frame : outer;
    enum context own = context_of(frame);
    bool stays =
        own == CONTEXT_NONE || (caller->context >= CONTEXT_BACKWARD && caller->context > own);
    frame->context = stays ? caller->context : own;
    frame->entry = own != CONTEXT_NONE ? frame : caller->entry;
    frame->is_autograd_callback =
        caller->is_autograd_callback || (frame->is_users && is_called_by_autograd(frame));
    bool is_loading = frame->context == CONTEXT_DATA;
    frame->is_fetching = caller->is_fetching ||
                         (is_loading && (frame->is_users || is_in(frame, "data/_utils/fetch.py")));
    frame->is_in_next_batch =
        caller->is_in_next_batch ||
        (is_in(frame, "torch/utils/data/dataloader.py") && text_is(place->function, "__next__"));
    frame->is_anomaly_mode = caller->is_anomaly_mode || (frame->context != CONTEXT_COMPILE &&
                                                         is_in(frame, "torch/fx/traceback.py") &&
                                                         text_is(place->function, "format_stack"));
    frame->manages_workers =
        caller->manages_workers || (is_loading && (text_is(place->function, "_shutdown_workers") ||
                                                   is_in(frame, "multiprocessing/process.py")));
    frame->awaits_result = !frame->is_users && (caller->awaits_result || awaits_result(frame));
}

static struct frame *add_frame(struct frame_tree *tree, struct frame frame)
{
    struct frame *added = malloc(sizeof *added);
    struct frame **place = added ? ARRAY_PUSH(&tree->frames) : NULL;
    if (!place) {
        free(added);
        return NULL;
    }
    *added = frame;
    added->position = tree->frames.count - 1;
    return *place = added;
}

struct frame *frame_tree_add_root(struct frame_tree *tree, const struct text *name)
{
    return add_frame(tree, (struct frame){.name = name, .place = {*name, TEXT(""), 0}});
}

/* A forked process keeps its parent's frames, which say nothing of its own work. */
static bool begins_process(struct text name)
{
    return text_contains(name, "multiprocessing/process.py") && text_contains(name, "_bootstrap");
}

struct frame *frame_tree_find(struct frame_tree *tree, const struct frame *caller,
                              const struct text *name, enum frame_source source)
{
    for (bool is_first = begins_process(*name); is_first && caller->caller;)
        caller = caller->caller;
    uint64_t key = hash_add((uintptr_t)caller, (int64_t)(uintptr_t)name);
    for (uint64_t position; (position = map_get(&tree->positions, key)) != 0; key++) {
        struct frame *known = tree->frames.items[position - 1];
        if (known->caller == caller && known->name == name)
            return known;
    }
    struct frame *frame = add_frame(tree, (struct frame){caller, name,
                                                         .place = source == FRAMES_FROM_CALLS
                                                                      ? code_place_of_call(*name)
                                                                      : code_place_of_span(*name)});
    if (!frame || !map_put(&tree->positions, key, tree->frames.count))
        return NULL;
    describe(frame, tree->mine, source);
    return frame;
}

void frame_tree_free(struct frame_tree *tree)
{
    for (size_t at = 0; at < tree->frames.count; at++)
        free(tree->frames.items[at]);
    free((void *)tree->frames.items);
    map_free(&tree->positions);
    *tree = (struct frame_tree){0};
}

void frame_add_callee_name(struct buffer *out, const struct frame *callee)
{
    if (text_is(callee->place.function, "_call_impl"))
        buffer_add_string(out, "a module");
    else if (callee->is_users)
        buffer_add(out, callee->place.function.bytes, callee->place.function.length);
    else
        place_add_qualified_name(out, &callee->place);
}

/* A decorator's own function says nothing of what was called. */
static bool is_wrapper(const struct frame *frame)
{
    struct text function = frame->place.function;
    return !frame->is_users && (text_contains(function, "wrap") || text_is(function, "inner") ||
                                text_starts(function, "decorate_") || text_is(function, "_fn"));
}

const struct frame *frame_on_line(const struct frame *stack, uint64_t line_key,
                                  const struct frame **callee)
{
    const struct frame *inner = NULL;
    for (; stack && stack->line_key != line_key; stack = stack->caller)
        if (!inner || !is_wrapper(stack))
            inner = stack;
    if (callee)
        *callee = inner;
    return stack;
}
