// Sees the CPU's allocations by standing in front of PyTorch's allocator during a capture.
#pragma once

#include <c10/core/CPUAllocator.h>

#include <atomic>

#include "memory_events.h"

namespace cpu_memory
{

// The sizes of live blocks. They cannot lie in the blocks, since a raw block may be allocated
// through the watcher and freed without it. There is no lock for a fork to leave held.
class Sizes
{
  public:
    bool add(uintptr_t address, int64_t size)
    {
        for (size_t probe = 0; probe < max_probes; probe++) {
            Entry &entry = at(address, probe);
            uintptr_t vacant = 0;
            // Pairs with the release in `take`.
            if (entry.address.compare_exchange_strong(vacant, address, std::memory_order_acquire)) {
                entry.size = size;
                return true;
            }
        }
        return false;
    }

    // 0 if it is not known.
    int64_t take(uintptr_t address)
    {
        for (size_t probe = 0; probe < max_probes; probe++) {
            Entry &entry = at(address, probe);
            // Relaxed: whatever handed the block to this thread came after `add`.
            if (entry.address.load(std::memory_order_relaxed) == address) {
                int64_t size = entry.size;
                entry.address.store(0, std::memory_order_release); // pairs with `add`
                return size;
            }
        }
        return 0;
    }

    // Only while no thread adds or takes. Pages that were never written stay so.
    void clear()
    {
        for (Entry &entry : entries)
            if (entry.address.load(std::memory_order_relaxed) != 0)
                entry.address.store(0, std::memory_order_relaxed);
    }

  private:
    static constexpr unsigned bits = 19;
    static constexpr size_t max_probes = 128;

    struct Entry {
        std::atomic<uintptr_t> address;
        int64_t size;
    };

    Entry &at(uintptr_t address, size_t probe)
    {
        uint64_t home = address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
        return entries[(home + probe) % std::size(entries)];
    }

    Entry entries[size_t{1} << bits];
};

inline Sizes sizes;
// Relaxed: it orders nothing.
inline std::atomic<int64_t> allocated;
// The store in `watch` releases the cleared sizes to the loads in Watcher.
inline std::atomic<bool> is_watching;

inline memory::Totals totals_after(int64_t bytes)
{
    return {c10::Device(c10::kCPU), "memory cpu",
            allocated.fetch_add(bytes, std::memory_order_relaxed) + bytes, 0};
}

// Storages keep their allocator and deleter, so both are also called between captures.
struct Watcher final : c10::Allocator {
    // NOLINTNEXTLINE(bugprone-throwing-static-initialization): it only gives an address
    static inline c10::Allocator *const inner = c10::GetDefaultCPUAllocator();

    static void deallocate(void *block)
    {
        auto address = reinterpret_cast<uintptr_t>(block);
        if (block && is_watching.load(std::memory_order_acquire))
            if (int64_t size = sizes.take(address))
                memory::record_change(address, -size, totals_after(-size));
        inner->raw_deleter()(block);
    }

    static c10::DataPtr allocate_or_record_failure(size_t size)
    try {
        return inner->allocate(size);
    } catch (...) {
        memory::record_failure(static_cast<int64_t>(size), totals_after(0));
        throw; // the job's own error
    }

    c10::DataPtr allocate(size_t size) override
    {
        if (size == 0 || !is_watching.load(std::memory_order_acquire))
            return inner->allocate(size);
        c10::DataPtr block = allocate_or_record_failure(size);
        auto address = reinterpret_cast<uintptr_t>(block.get());
        auto bytes = static_cast<int64_t>(size);
        if (block.compare_exchange_deleter(inner->raw_deleter(), deallocate) &&
            sizes.add(address, bytes))
            memory::record_change(address, bytes, totals_after(bytes));
        else
            memory::count_dropped();
        return block;
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return deallocate;
    }

    void copy_data(void *to, const void *from, size_t size) const override
    {
        inner->copy_data(to, from, size);
    }
};

inline Watcher *const watcher = new (std::nothrow) Watcher; // tensors may outlive the destructors

// False if the program has an allocator of its own.
inline bool watch(bool is_on)
{
    is_watching.store(false, std::memory_order_relaxed);
    if (c10::GetCPUAllocator() == watcher)
        c10::SetCPUAllocator(Watcher::inner);
    if (!is_on)
        return true;
    if (!watcher || c10::GetCPUAllocator() != Watcher::inner)
        return false;
    sizes.clear();
    allocated.store(0, std::memory_order_relaxed);
    is_watching.store(true, std::memory_order_release);
    c10::SetCPUAllocator(watcher);
    return c10::GetCPUAllocator() == watcher;
}

} // namespace cpu_memory
