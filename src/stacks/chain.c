/* A frame that has returned stays in memory, and may hang below a caller that never called it. So a
 * reading counts only if its innermost frame is running. And what was not copied in one go must be
 * confirmed by further readings, or is cut off. */
#include "stacks/chain.h"

enum { MAX_DEPTH = 1 << 17, ATTEMPTS = 6, CONFIRMING_READINGS = 3 };
/* Frames of the last two owners, the interpreter and the C stack, are not the program's. */
enum { GENERATOR_OWNER = 1, FIRST_SHIM_OWNER = 3, LAST_SHIM_OWNER = 4 };
#define REFERENCE_TAGS ((uintptr_t)7)

enum reading { READING_TORN, READING_MAY_BE_STALE, READING_RUNS };

static uintptr_t innermost_frame(struct memory_copy *memory, const struct python_layout *layout,
                                 const struct python_thread *thread)
{
    if (memory_pointer(memory, thread->state, layout->thread.pthread) != thread->pthread)
        memory->has_failed = true;
    uintptr_t frame = memory_pointer(memory, thread->state, layout->thread.frame);
    return layout->thread.cframe_frame == NO_MEMBER
               ? frame
               : memory_pointer(memory, frame, layout->thread.cframe_frame);
}

static struct frame_addresses read_frame(struct memory_copy *memory,
                                         const struct python_layout *layout, uintptr_t frame)
{
    bool is_3_10 = layout->frame.state != NO_MEMBER;
    struct frame_addresses found = {
        frame, memory_pointer(memory, frame, layout->frame.code) & ~REFERENCE_TAGS,
        .instruction = memory_number(memory, frame, layout->frame.instruction,
                                     is_3_10 ? sizeof(int32_t) : sizeof(uintptr_t))};
    if (layout->frame.bytecode_index != NO_MEMBER)
        found.bytecode_index =
            (uint32_t)memory_number(memory, frame, layout->frame.bytecode_index, sizeof(uint32_t));
    return found;
}

static bool is_running(struct memory_copy *memory, const struct python_layout *layout,
                       const struct frame_addresses *frame, bool is_innermost)
{
    enum { FRAME_EXECUTING = 0 };
    if (layout->frame.state != NO_MEMBER)
        return memory_number(memory, frame->frame, layout->frame.state, 1) == FRAME_EXECUTING;
    if (layout->frame.stack_top != NO_MEMBER && is_innermost)
        return memory_number(memory, frame->frame, layout->frame.stack_top, 4) == UINT32_MAX;
    return frame->code > REFERENCE_TAGS; /* 3.14 clears it on return */
}

static void reverse(frame_chain *chain)
{
    for (size_t at = 0; at < chain->count / 2; at++) {
        struct frame_addresses spare = chain->items[at];
        chain->items[at] = chain->items[chain->count - 1 - at];
        chain->items[chain->count - 1 - at] = spare;
    }
}

/* A frame that has returned or yielded may have lost its caller, and then looks outermost. */
static bool can_be_outermost(const struct python_layout *layout, uint64_t owner, bool runs)
{
    return layout->frame.has_shims ? owner >= FIRST_SHIM_OWNER : runs && owner != GENERATOR_OWNER;
}

static enum reading follow(struct memory_copy *memory, const struct python_layout *layout,
                           const struct python_thread *thread, frame_chain *chain)
{
    enum reading reading = READING_RUNS;
    uintptr_t passed = 0;
    chain->count = 0;
    uintptr_t frame = innermost_frame(memory, layout, thread);
    for (size_t depth = 0; frame != 0; depth++) {
        uintptr_t caller = memory_pointer(memory, frame, layout->frame.previous);
        uint64_t owner = layout->frame.owner == NO_MEMBER
                             ? 0
                             : memory_number(memory, frame, layout->frame.owner, 1);
        if (depth == MAX_DEPTH || comes_again(frame, depth, &passed) || owner > LAST_SHIM_OWNER)
            return READING_TORN;
        bool runs = true;
        if (owner < FIRST_SHIM_OWNER) {
            struct frame_addresses *added = ARRAY_PUSH(chain);
            if (!added)
                return READING_TORN;
            *added = read_frame(memory, layout, frame);
            runs = is_running(memory, layout, added, false);
            if (!runs || (chain->count == 1 && !is_running(memory, layout, added, true)))
                reading = READING_MAY_BE_STALE;
        }
        if (caller == 0 && !can_be_outermost(layout, owner, runs))
            return READING_TORN;
        frame = caller;
    }
    reverse(chain);
    /* Memory that has been reused is often zero, which looks like an empty stack. */
    if (chain->count == 0 && thread->chain.count > 0)
        reading = READING_MAY_BE_STALE;
    return memory->has_failed ? READING_TORN : reading;
}

size_t chain_count_equal(const frame_chain *one, const frame_chain *other)
{
    size_t count = 0;
    while (count < MIN(one->count, other->count) &&
           one->items[count].frame == other->items[count].frame &&
           one->items[count].code == other->items[count].code &&
           one->items[count].instruction == other->items[count].instruction)
        count++;
    return count;
}

/* The same, and a frame more if that has only moved on. */
static size_t count_shared(const frame_chain *one, const frame_chain *other)
{
    size_t count = chain_count_equal(one, other);
    return count + (count < MIN(one->count, other->count) &&
                    one->items[count].frame == other->items[count].frame &&
                    one->items[count].code == other->items[count].code);
}

/* Whether each call is in the last chain too, or was copied in one go with its caller. */
static bool needs_no_confirming(const struct chain_reader *reader,
                                const struct python_layout *layout, const frame_chain *last)
{
    const frame_chain *chain = &reader->chain;
    size_t shared = count_shared(chain, last);
    /* 3.10's last free frame has no caller. Copied while it is taken, it seems to run as well. */
    if (layout->frame.state != NO_MEMBER && shared == 0 && chain->count > 0)
        return false;
    for (size_t at = MAX(shared, 1); at < chain->count; at++) {
        uintptr_t caller = chain->items[at - 1].frame, frame = chain->items[at].frame;
        if (caller / MEMORY_PAGE_SIZE != frame / MEMORY_PAGE_SIZE ||
            !memory_was_copied_together(&reader->memory, caller, frame))
            return false;
    }
    return true;
}

bool chain_read(struct chain_reader *reader, const struct python_layout *layout,
                struct python_thread *thread)
{
    frame_chain *chain = &reader->chain, *fresh = &reader->fresh;
    bool runs = false;
    int readings = 0;
    for (int attempt = 0; attempt < ATTEMPTS + (runs ? CONFIRMING_READINGS : 0); attempt++) {
        memory_begin(&reader->memory, &thread->blocks);
        enum reading reading = follow(&reader->memory, layout, thread, fresh);
        memory_end(&reader->memory, &thread->blocks);
        if (reading == READING_TORN)
            continue;
        if (reading == READING_RUNS && !runs) {
            chain_swap(chain, fresh);
            if (needs_no_confirming(reader, layout, &thread->chain))
                return true;
            runs = true;
            readings = 1;
            continue;
        }
        size_t shared = readings > 0 ? count_shared(chain, fresh) : 0;
        if (shared > 0 || (readings > 0 && chain->count + fresh->count == 0)) {
            chain->count = shared;
            readings++;
        } else if (!runs) {
            chain_swap(chain, fresh);
            readings = 1;
        }
        if (runs && readings == CONFIRMING_READINGS)
            return true;
    }
    return readings >= CONFIRMING_READINGS;
}
