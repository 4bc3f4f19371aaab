#include "stacks/memory.h"

#include "base/safe_read.h"

void memory_begin(struct memory_copy *memory, const struct block_list *expected)
{
    struct iovec ranges[MEMORY_BLOCKS];
    size_t count = 0;
    for (size_t at = 0; at < expected->count; at++) {
        uintptr_t address = expected->addresses[at];
        if (at > 0 && address == expected->addresses[at - 1] + MEMORY_BLOCK_SIZE)
            ranges[count - 1].iov_len += MEMORY_BLOCK_SIZE;
        else
            ranges[count++] = safe_range(address, MEMORY_BLOCK_SIZE);
    }
    memory->has_failed = false;
    memory->held = *expected;
    memory->held.count = safe_read_ranges(memory->blocks, ranges, count) / MEMORY_BLOCK_SIZE;
    memory->expected_count = MIN(memory->held.count, MEMORY_BLOCKS - 1);
    memset(memory->is_used, 0, sizeof memory->is_used);
}

/* A stack that has shrunk will grow again, and more of a page costs little. */
static bool is_page_used(const struct memory_copy *memory, uintptr_t address)
{
    for (size_t at = 0; at < memory->held.count; at++)
        if (memory->is_used[at] && (memory->held.addresses[at] ^ address) < MEMORY_PAGE_SIZE)
            return true;
    return false;
}

void memory_end(const struct memory_copy *memory, struct block_list *used)
{
    used->count = 0;
    for (size_t at = 0; at < memory->held.count; at++) {
        if (!memory->is_used[at] && !is_page_used(memory, memory->held.addresses[at]))
            continue;
        size_t place = used->count++;
        for (; place > 0 && used->addresses[place - 1] > memory->held.addresses[at]; place--)
            used->addresses[place] = used->addresses[place - 1];
        used->addresses[place] = memory->held.addresses[at];
    }
}

bool memory_was_copied_together(const struct memory_copy *memory, uintptr_t low, uintptr_t high)
{
    uintptr_t wanted = low - low % MEMORY_BLOCK_SIZE;
    for (size_t at = 0; at < memory->expected_count && wanted <= high; at++)
        wanted += memory->held.addresses[at] == wanted ? MEMORY_BLOCK_SIZE : 0;
    return low < high && wanted > high;
}

/* NULL if it cannot be read. */
static const char *block_at(struct memory_copy *memory, uintptr_t address)
{
    struct block_list *held = &memory->held;
    size_t at = 0;
    while (at < held->count && held->addresses[at] != address)
        at++;
    if (at == held->count) {
        at = held->count = MIN(at, MEMORY_BLOCKS - 1); /* a very deep stack reuses the last */
        if (safe_read(memory->blocks[at], address, MEMORY_BLOCK_SIZE) != MEMORY_BLOCK_SIZE)
            return NULL;
        held->addresses[held->count++] = address;
    }
    memory->is_used[at] = true;
    return memory->blocks[at];
}

uint64_t memory_number(struct memory_copy *memory, uintptr_t object, int offset, size_t size)
{
    uintptr_t address = object + (uintptr_t)offset;
    size_t within = address % MEMORY_BLOCK_SIZE;
    /* What is aligned lies in one block. */
    const char *block =
        memory->has_failed || address % size != 0 ? NULL : block_at(memory, address - within);
    uint64_t number = 0;
    if (block)
        memcpy(&number, block + within, size);
    memory->has_failed |= !block;
    return number;
}
