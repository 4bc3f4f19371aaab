/* The addresses in a thread's chain of frames, read while the thread changes them. */
#pragma once

#include "base/buffer.h"
#include "stacks/layout.h"
#include "stacks/memory.h"

struct frame_addresses {
    uintptr_t frame;
    uintptr_t code;
    uint64_t instruction;
    uint32_t bytecode_index;
};

typedef ARRAY(struct frame_addresses) frame_chain; /* outermost first */

/* Set the first three members and zero the rest. */
struct python_thread {
    uintptr_t state; /* its PyThreadState */
    uintptr_t pthread;
    int tid;

    /* Of its last walk. */
    struct block_list blocks;
    frame_chain chain;
};

/* A zeroed one is ready. */
struct chain_reader {
    struct memory_copy memory;
    frame_chain chain; /* the result */
    frame_chain fresh;
};

/* False if no reading held together. The chain may lack innermost calls that last microseconds. */
bool chain_read(struct chain_reader *reader, const struct python_layout *layout,
                struct python_thread *thread);
/* How many of the outermost frames are the same, and at the same instruction. */
size_t chain_count_equal(const frame_chain *one, const frame_chain *other);

static inline void chain_swap(frame_chain *one, frame_chain *other)
{
    frame_chain spare = *one;
    *one = *other;
    *other = spare;
}

/* Brent's test for a cycle, with `passed` the element that the last power of two reached. */
static inline bool comes_again(uintptr_t element, size_t count, uintptr_t *passed)
{
    bool is_again = element == *passed;
    if ((count & (count - 1)) == 0)
        *passed = element;
    return is_again;
}
