#include "analysis/slice_lines.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/map.h"

struct frame_times {
    int64_t all_ns;
    int64_t training_ns; /* in operators of the modules, backward passes and optimizers it calls */
};

static bool runs_training(const struct frame_times *times, const struct frame *frame)
{
    return times[frame->position].training_ns > times[frame->position].all_ns / 4;
}

static const struct frame *line_of(const struct frame_times *times, const struct frame *stack)
{
    const struct frame *line = stack;
    while (line != stack->shown && !runs_training(times, line->caller))
        line = line->caller;
    return line->caller == stack->shown && !runs_training(times, line) ? stack->shown : line;
}

static const struct frame *call_of_model(const struct frame *stack)
{
    const struct frame *call = stack;
    while (call->context != CONTEXT_NONE)
        call = call->caller;
    return call->shown ? call->shown : stack->shown;
}

/* The key of the outermost module's `forward`, or 0. */
static uint64_t module_of(const struct frame *stack)
{
    uint64_t key = 0;
    for (; stack && stack->context == CONTEXT_FORWARD; stack = stack->caller)
        key = text_is(stack->place.function, "forward") ? stack->function_key : key;
    return key;
}

/* A module that is not trained, such as a frozen encoder, is not being evaluated either. Its last
 * sample may still reach into the graph. */
static int confirm_evaluations(slice_list *slices)
{
    struct map trained = {0}; /* from a module to its time in the graph */
    int64_t all_ns = 0;
    bool is_whole = true;
    ARRAY_EACH (slice, slices) {
        uint64_t module = slice->is_in_graph ? module_of(slice->stack) : 0;
        if (module == 0)
            continue;
        is_whole &= map_put(&trained, module, map_get(&trained, module) + (uint64_t)slice->time_ns);
        all_ns = saturating_add(all_ns, slice->time_ns);
    }
    ARRAY_EACH (slice, slices)
        if (slice->overhead == OVERHEAD_EVALUATION &&
            map_get(&trained, module_of(slice->stack)) <= (uint64_t)all_ns / 4)
            slice->overhead = OVERHEAD_NONE;
    map_free(&trained);
    return is_whole ? 0 : -ENOMEM;
}

int slices_find_lines(slice_list *slices, size_t frame_count)
{
    if (confirm_evaluations(slices) != 0)
        return -ENOMEM;
    struct frame_times *times = calloc(frame_count + 1, sizeof *times);
    if (!times)
        return -ENOMEM;
    ARRAY_EACH (slice, slices) {
        bool is_around_entry = false;
        for (const struct frame *frame = slice->stack; frame; frame = frame->caller) {
            is_around_entry |= frame == slice->stack->entry;
            struct frame_times *sum = &times[frame->position];
            sum->all_ns = saturating_add(sum->all_ns, slice->time_ns);
            if (!slice->is_python && is_around_entry)
                sum->training_ns = saturating_add(sum->training_ns, slice->time_ns);
        }
    }
    ARRAY_EACH (slice, slices)
        if ((slice->cause == CAUSE_PYTHON || slice->cause == CAUSE_WAIT ||
             slice->overhead != OVERHEAD_NONE) &&
            slice->stack && slice->stack->shown)
            slice->line = slice->overhead == OVERHEAD_EVALUATION ? call_of_model(slice->stack)
                                                                 : line_of(times, slice->stack);
    free(times);
    return 0;
}
