// Sees the CPU's allocations by standing in for PyTorch's allocator while they are watched.
//
// A storage keeps the address of its allocator, and grows through that. So it is not enough to
// register another: the default one, which is nothing but its table of virtual functions, gets
// ours.
#pragma once

#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "allocations.h"

namespace cpu_memory
{

inline const void *original_table; // makes it a copy of the default allocator

inline c10::Allocator *inner()
{
    return reinterpret_cast<c10::Allocator *>(&original_table);
}

// Blocks keep their deleter, so that is also called between captures.
struct Watcher final : c10::Allocator {
    static void deallocate(void *block)
    {
        if (block)
            allocations::note_free(reinterpret_cast<uintptr_t>(block), 0, 0, 0);
        inner()->raw_deleter()(block);
    }

    static c10::DataPtr allocate_or_note_failure(size_t size)
    try {
        return inner()->allocate(size);
    } catch (...) {
        allocations::note_allocation(0, size, 0, 0);
        throw; // the job's own error
    }

    c10::DataPtr allocate(size_t size) override
    {
        c10::DataPtr block = allocate_or_note_failure(size);
        if (block && block.compare_exchange_deleter(inner()->raw_deleter(), deallocate))
            allocations::note_allocation(reinterpret_cast<uintptr_t>(block.get()), size, 0, 0);
        return block;
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return deallocate;
    }

    void copy_data(void *to, const void *from, size_t size) const override
    {
        inner()->copy_data(to, from, size);
    }
};
static_assert(sizeof(Watcher) == sizeof(void *));

inline const void **table_in(c10::Allocator *allocator)
{
    return reinterpret_cast<const void **>(allocator);
}

inline void *allocate_or_null(size_t size)
try {
    return inner()->raw_allocate(size);
} catch (...) {
    return nullptr;
}

// False if the program has an allocator of its own.
inline bool watch(bool is_on)
{
    static auto *const watcher = new (std::nothrow) Watcher;
    c10::Allocator *usual = c10::GetDefaultCPUAllocator();
    bool is_possible = watcher && c10::GetCPUAllocator() == usual;
    if (is_on && !original_table) {
        original_table = *table_in(usual);
        sidetrace_private_memory()->test_heap(allocate_or_null, inner()->raw_deleter());
    }
    // It releases `original_table` to the virtual calls.
    if (original_table)
        __atomic_store_n(table_in(usual),
                         is_on && is_possible ? *table_in(watcher) : original_table,
                         __ATOMIC_RELEASE);
    return !is_on || is_possible;
}

} // namespace cpu_memory
