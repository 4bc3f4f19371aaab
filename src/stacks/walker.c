#include "stacks/walker.h"

#include <stdlib.h>

#include "base/safe_read.h"
#include "stacks/line_table.h"

enum { MAX_THREADS = 1 << 14, INNERMOST_KEPT = 80, INSTRUCTION_SIZE = 2 };

/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
#define LOAD(type, address) __atomic_load_n((const type *)(address), __ATOMIC_RELAXED)

struct interpreter_view walker_look(const struct walker *walker)
{
    const struct python_layout *layout = walker->layout;
    if (layout->are_static) { /* these order nothing, and spare a system call */
        bool is_locked = LOAD(int32_t, layout->gil_locked) == 1;
        return (struct interpreter_view){LOAD(uintptr_t, layout->first_thread),
                                         is_locked ? LOAD(uintptr_t, layout->gil_holder) : 0};
    }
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

bool walker_list_threads(struct walker *walker, python_thread_visitor *visit, void *context)
{
    const struct python_layout *layout = walker->layout;
    struct memory_copy *memory = &walker->reader.memory;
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

/* False if the frame does not run that code. The index is negative before the first instruction. */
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
        first = memory_pointer(&walker->reader.memory,
                               code->bytecode_copies + frame->bytecode_index * sizeof first,
                               layout->code.first_copy);
    *index = (int64_t)(frame->instruction - first) / INSTRUCTION_SIZE;
    return *index >= -1 && *index <= code->length;
}

static int64_t line_of(const struct python_layout *layout, struct code *code, int64_t index)
{
    struct found_line *found = &code->found_lines[(uint64_t)index % COUNT_OF(code->found_lines)];
    if (found->line == 0 || found->index != index) {
        int64_t line = (layout->code.instructions == NO_MEMBER
                            ? line_in_3_10_table
                            : line_in_location_table)(code->line_table, code->first_line, index);
        *found = (struct found_line){(int32_t)index, (int32_t)MIN(MAX(line, 0), INT32_MAX)};
    }
    return found->line;
}

/* The first `unchanged` frames have been running since the last walk, and so have their code. */
static bool name_frames(struct walker *walker, size_t unchanged, enum code_hint hint,
                        struct python_stack *stack, int64_t now_ns)
{
    const struct python_layout *layout = walker->layout;
    const frame_chain *chain = &walker->reader.chain;
    stack->count = 0;
    for (size_t depth = 0; depth < chain->count; depth++) {
        if (chain->count > MAX_FRAMES && depth == MAX_FRAMES - INNERMOST_KEPT - 1) {
            stack->frames[stack->count++] = (struct python_frame){0};
            depth = chain->count - INNERMOST_KEPT;
        }
        const struct frame_addresses *frame = &chain->items[depth];
        struct code *code = code_cache_get(&walker->codes, layout, frame->code,
                                           depth < unchanged ? CODE_IS_SAME : hint, now_ns);
        int64_t index;
        /* A generator that has just yielded has lost its caller. */
        if (!code || !find_instruction(walker, frame, code, &index) ||
            (depth == 0 && code->is_generator && !layout->frame.has_shims))
            return false;
        if (index >= code->first_traceable) /* else Python does not show it either */
            stack->frames[stack->count++] =
                (struct python_frame){code, line_of(layout, code, index)};
    }
    return true;
}

bool walker_read_stack(struct walker *walker, struct python_thread *thread,
                       struct python_stack *stack, int64_t now_ns)
{
    frame_chain *chain = &walker->reader.chain;
    code_cache_trim(&walker->codes);
    for (enum code_hint hint = CODE_MAY_DIFFER; hint <= CODE_IS_SUSPECT; hint++) {
        if (!chain_read(&walker->reader, walker->layout, thread))
            return false;
        /* The innermost may be a new call that looks like the last. */
        size_t unchanged = MIN(chain_count_equal(chain, &thread->chain), MAX(chain->count, 1) - 1);
        if (name_frames(walker, hint == CODE_IS_SUSPECT ? 0 : unchanged, hint, stack, now_ns)) {
            chain_swap(chain, &thread->chain);
            return true;
        }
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
    free(walker->reader.chain.items);
    free(walker->reader.fresh.items);
    walker->reader.chain = walker->reader.fresh = (frame_chain){0};
}
