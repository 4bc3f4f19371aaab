#include "stacks/walker.h"

#include <stdlib.h>

#include "base/safe_read.h"
#include "stacks/line_table.h"

enum { MAX_THREADS = 1 << 14, MAX_DEPTH = 1 << 17, ATTEMPTS = 4, INNERMOST_KEPT = 80 };
/* Frames of these owners, the interpreter and the C stack, are not the program's. */
enum { FIRST_SHIM_OWNER = 3, LAST_SHIM_OWNER = 4 };
enum { FRAME_EXECUTING_IN_3_10 = 0, INSTRUCTION_SIZE = 2 };
#define REFERENCE_TAGS ((uintptr_t)7)

struct interpreter_view walker_look(const struct walker *walker)
{
    const struct python_layout *layout = walker->layout;
    struct {
        uintptr_t newest_thread, holder;
        int32_t locked;
    } seen = {0};
    struct iovec ranges[] = {safe_range(layout->first_thread, sizeof seen.newest_thread),
                             safe_range(layout->gil_holder, sizeof seen.holder),
                             safe_range(layout->gil_locked, sizeof seen.locked)};
    safe_read_ranges(&seen, ranges, COUNT_OF(ranges));
    return (struct interpreter_view){seen.newest_thread, seen.locked == 1 ? seen.holder : 0};
}

/* Brent's test for a cycle, with `passed` the element that the last power of two reached. */
static bool comes_again(uintptr_t element, size_t count, uintptr_t *passed)
{
    bool is_again = element == *passed;
    if ((count & (count - 1)) == 0)
        *passed = element;
    return is_again;
}

bool walker_list_threads(struct walker *walker, python_thread_visitor *visit, void *context)
{
    const struct python_layout *layout = walker->layout;
    struct memory_copy *memory = &walker->memory;
    memory_begin(memory, &(struct block_list){0});
    uintptr_t state = memory_pointer(memory, layout->first_thread, 0);
    uintptr_t passed = 0;
    for (size_t count = 0; state != 0; count++) {
        if (count == MAX_THREADS || comes_again(state, count, &passed))
            return false;
        struct python_thread thread = {
            state, .pthread = memory_pointer(memory, state, layout->thread.pthread)};
        state = memory_pointer(memory, state, layout->thread.next);
        if (memory->has_failed)
            return false;
        /* Not Python's own native id, which 3.10 lacks and 3.11 leaves wrong after a fork. */
        safe_read(&thread.tid, thread.pthread + (uintptr_t)layout->pthread_tid, sizeof thread.tid);
        if (thread.tid > 0)
            visit(context, &thread);
    }
    return !memory->has_failed;
}

static uintptr_t innermost_frame(struct walker *walker, const struct python_thread *thread)
{
    const struct python_layout *layout = walker->layout;
    struct memory_copy *memory = &walker->memory;
    if (memory_pointer(memory, thread->state, layout->thread.pthread) != thread->pthread)
        memory->has_failed = true;
    uintptr_t frame = memory_pointer(memory, thread->state, layout->thread.frame);
    return layout->thread.cframe_frame == NO_MEMBER
               ? frame
               : memory_pointer(memory, frame, layout->thread.cframe_frame);
}

static bool add_frame(struct walker *walker, uintptr_t frame, bool is_outermost)
{
    const struct python_layout *layout = walker->layout;
    struct memory_copy *memory = &walker->memory;
    bool is_3_10 = layout->frame.state != NO_MEMBER;
    uint64_t owner = is_3_10 ? 0 : memory_number(memory, frame, layout->frame.owner, 1);
    if (owner >= FIRST_SHIM_OWNER)
        return owner <= LAST_SHIM_OWNER;
    /* There a frame that has returned has lost its caller, and would pass for the outermost. */
    if (is_3_10 && is_outermost &&
        memory_number(memory, frame, layout->frame.state, 1) != FRAME_EXECUTING_IN_3_10)
        return false;
    struct frame_addresses *added = ARRAY_PUSH(&walker->chain);
    if (!added)
        return false;
    added->frame = frame;
    added->code = memory_pointer(memory, frame, layout->frame.code) & ~REFERENCE_TAGS;
    added->instruction = memory_number(memory, frame, layout->frame.instruction,
                                       is_3_10 ? sizeof(int32_t) : sizeof(uintptr_t));
    if (layout->frame.bytecode_index != NO_MEMBER)
        added->bytecode_index =
            (uint32_t)memory_number(memory, frame, layout->frame.bytecode_index, sizeof(uint32_t));
    return true;
}

static bool follow_chain(struct walker *walker, const struct python_thread *thread)
{
    struct memory_copy *memory = &walker->memory;
    uintptr_t passed = 0;
    walker->chain.count = 0;
    uintptr_t frame = innermost_frame(walker, thread);
    for (size_t depth = 0; frame != 0; depth++) {
        uintptr_t caller = memory_pointer(memory, frame, walker->layout->frame.previous);
        if (depth == MAX_DEPTH || comes_again(frame, depth, &passed) ||
            !add_frame(walker, frame, caller == 0))
            return false;
        frame = caller;
    }
    return !memory->has_failed;
}

/* False if the frame does not run that code. It is negative before the first. */
static bool find_instruction(struct walker *walker, const struct frame_addresses *frame,
                             const struct code *code, int64_t *index)
{
    const struct python_layout *layout = walker->layout;
    if (layout->code.instructions == NO_MEMBER) {
        *index = (int32_t)frame->instruction;
        return true;
    }
    uintptr_t first = frame->code + (uintptr_t)layout->code.instructions;
    if (frame->bytecode_index != 0)
        first = memory_pointer(&walker->memory,
                               code->bytecode_copies + frame->bytecode_index * sizeof first,
                               layout->code.first_copy);
    *index = (int64_t)(frame->instruction - first) / INSTRUCTION_SIZE;
    return *index >= -1 && *index <= code->length;
}

static int64_t line_of(const struct python_layout *layout, const struct code *code, int64_t index)
{
    int64_t line = (layout->code.instructions == NO_MEMBER
                        ? line_in_3_10_table
                        : line_in_location_table)(code->line_table, code->first_line, index);
    return MAX(line, 0);
}

/* How many of the outermost frames are as they were, and so have been running ever since. The
 * innermost may be a new call that looks like the last. */
static size_t count_unchanged(const frame_chain *now, const frame_chain *before)
{
    size_t count = 0;
    for (; count + 1 < MIN(now->count, before->count); count++) {
        const struct frame_addresses *one = &now->items[now->count - 1 - count];
        const struct frame_addresses *other = &before->items[before->count - 1 - count];
        if (one->frame != other->frame || one->code != other->code ||
            one->instruction != other->instruction)
            break;
    }
    return count;
}

static bool name_frames(struct walker *walker, const struct python_thread *thread,
                        struct python_stack *stack, int64_t now_ns)
{
    const frame_chain *chain = &walker->chain;
    size_t unchanged = count_unchanged(chain, &thread->chain);
    stack->count = 0;
    for (size_t depth = 0; depth < chain->count; depth++) {
        if (chain->count > MAX_FRAMES && depth == MAX_FRAMES - INNERMOST_KEPT - 1) {
            stack->frames[stack->count++] = (struct python_frame){0};
            depth = chain->count - INNERMOST_KEPT;
        }
        const struct frame_addresses *frame = &chain->items[chain->count - 1 - depth];
        struct code *code =
            code_cache_get(&walker->codes, walker->layout, frame->code, depth < unchanged, now_ns);
        int64_t index;
        /* A generator that has just yielded has lost its caller. */
        if (!code || !find_instruction(walker, frame, code, &index) ||
            (depth == 0 && code->is_generator))
            return false;
        if (index >= code->first_traceable) /* else Python does not show it either */
            stack->frames[stack->count++] =
                (struct python_frame){code, line_of(walker->layout, code, index)};
    }
    return true;
}

bool walker_read_stack(struct walker *walker, struct python_thread *thread,
                       struct python_stack *stack, int64_t now_ns)
{
    code_cache_trim(&walker->codes);
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        memory_begin(&walker->memory, &thread->blocks);
        bool is_whole = follow_chain(walker, thread) && name_frames(walker, thread, stack, now_ns);
        memory_end(&walker->memory, &thread->blocks);
        /* Memory that has been reused is often zero, which looks like an empty stack. */
        if (!is_whole || (attempt == 0 && stack->count == 0 && thread->chain.count > 0))
            continue;
        frame_chain spare = thread->chain;
        thread->chain = walker->chain;
        walker->chain = spare;
        return true;
    }
    return false;
}

struct code_place python_frame_place(const struct python_frame *frame)
{
    return frame->code ? (struct code_place){frame->code->function, frame->code->file, frame->line}
                       : (struct code_place){TEXT(LEFT_OUT_FUNCTION), TEXT(""), 0};
}

void python_thread_free(struct python_thread *thread)
{
    free(thread->chain.items);
}

void walker_free(struct walker *walker)
{
    code_cache_free(&walker->codes);
    free(walker->chain.items);
    walker->chain = (frame_chain){0};
}
