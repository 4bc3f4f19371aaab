// Sees CUDA's allocations through the caching allocator's tracker. That takes CUDA's headers, but
// only virtual calls, and so none of its libraries.
#pragma once

#ifdef WITH_CUDA_HEADERS
#include <c10/cuda/CUDACachingAllocator.h>
#elif defined(WITH_DEVICE_ALLOCATOR)
#include <c10/core/CachingDeviceAllocator.h>
#endif
#include <dlfcn.h>

#include <atomic>
#include <stdexcept>

#include "allocations.h"

namespace cuda_memory
{

#ifdef WITH_CUDA_HEADERS

using Allocator = c10::cuda::CUDACachingAllocator::CUDAAllocator;

// NULL unless the job uses CUDA.
inline Allocator *allocator_in_use()
{
    static void *const library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    static auto *const chosen = static_cast<std::atomic<Allocator *> *>(
        library ? dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE") : nullptr);
    if (!chosen)
        throw std::runtime_error("no allocator");
    Allocator *allocator = chosen->load();
    return allocator && allocator->initialized() ? allocator : nullptr;
}

// Relaxed: they order nothing.
inline std::atomic<int64_t> reserved_bytes[128];
inline std::atomic<bool> is_watching;

// It runs under the allocator's lock for the device. The entry's namespace differs by release.
template <typename TraceEntry> void track(const TraceEntry &entry)
{
    if (!is_watching.load(std::memory_order_relaxed) || entry.device_ < 0)
        return;
    auto device = static_cast<uint8_t>(1 + entry.device_);
    std::atomic<int64_t> &reserved = reserved_bytes[device - 1];
    auto size = static_cast<int64_t>(entry.size_);
    switch (entry.action_) {
    case TraceEntry::ALLOC:
        return allocations::note_allocation(entry.addr_, entry.size_, device, reserved);
    case TraceEntry::FREE_REQUESTED:
        return allocations::note_free(entry.addr_, entry.size_, device, reserved);
    case TraceEntry::OOM:
        return allocations::note_allocation(0, entry.size_, device, reserved);
    case TraceEntry::SEGMENT_ALLOC:
    case TraceEntry::SEGMENT_MAP:
        reserved.fetch_add(size, std::memory_order_relaxed);
        return;
    case TraceEntry::SEGMENT_FREE:
    case TraceEntry::SEGMENT_UNMAP:
        reserved.fetch_sub(size, std::memory_order_relaxed);
        return;
    default:
        return;
    }
}

// False past the last device, which only CUDA's libraries could name.
inline bool read_totals(Allocator &allocator, size_t index)
try {
    auto stats = allocator.getDeviceStats(static_cast<c10::DeviceIndex>(index));
    constexpr size_t all = 0; // StatType::AGGREGATE, whose namespace differs too
    reserved_bytes[index].store(stats.reserved_bytes[all].current, std::memory_order_relaxed);
    sidetrace_private_memory()->describe_device(1 + index, stats.requested_bytes[all].current, -1);
    return true;
} catch (...) {
    return false;
}

// False if CUDA is in use and cannot be watched.
inline bool watch(bool is_on)
try {
    static bool is_attached; // a tracker cannot be removed
    if (is_on && is_watching.load(std::memory_order_relaxed))
        return true;
    is_watching.store(false, std::memory_order_relaxed);
    Allocator *allocator = is_on ? allocator_in_use() : nullptr;
    if (!allocator)
        return true;
    if (!is_attached)
        allocator->attachAllocatorTraceTracker([](const auto &entry) { track(entry); });
    is_attached = true;
    is_watching.store(true, std::memory_order_relaxed); // first, so that no block is in neither
    for (size_t index = 0; index < std::size(reserved_bytes) && read_totals(*allocator, index);
         index++)
        continue;
    return true;
} catch (...) {
    return false;
}

#elif defined(WITH_DEVICE_ALLOCATOR)

inline bool watch(bool is_on)
try {
    return !is_on || !c10::getDeviceAllocator(c10::kCUDA)->initialized();
} catch (...) { // there is none
    return true;
}

#else

// Any other way to learn whether CUDA is in use would initialise it.
inline bool watch(bool /*is_on*/)
{
    return true;
}

#endif

} // namespace cuda_memory
