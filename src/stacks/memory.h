/* A copy of the memory that one walk of a stack needs, which its thread changes and frees at will.
 *
 * The blocks that a thread's last walk used are fetched in one system call. That is cheaper than a
 * call for each frame, and leaves the thread less time to change them. */
#pragma once

#include "base/util.h"

enum { MEMORY_BLOCK_SIZE = 1024, MEMORY_BLOCKS = 64, MEMORY_PAGE_SIZE = 4096 };

struct block_list {
    size_t count;
    uintptr_t addresses[MEMORY_BLOCKS];
};

struct memory_copy {
    bool has_failed; /* a read since memory_begin */
    struct block_list held;
    size_t expected_count; /* those come first */
    bool is_used[MEMORY_BLOCKS];
    char blocks[MEMORY_BLOCKS][MEMORY_BLOCK_SIZE];
};

void memory_begin(struct memory_copy *memory, const struct block_list *expected);
/* Lists the blocks that were read from, and those held in their pages, for the next memory_begin.
 */
void memory_end(const struct memory_copy *memory, struct block_list *used);

/* Whether memory_begin copied both addresses in one range. */
bool memory_was_copied_together(const struct memory_copy *memory, uintptr_t low, uintptr_t high);

/* An unsigned number of 1, 4 or 8 bytes. A bad address gives 0 and sets `has_failed`. */
uint64_t memory_number(struct memory_copy *memory, uintptr_t object, int offset, size_t size);

static inline uintptr_t memory_pointer(struct memory_copy *memory, uintptr_t object, int offset)
{
    return (uintptr_t)memory_number(memory, object, offset, sizeof(uintptr_t));
}
