// Passes allocations to the library, with the operator that the thread is in.
#pragma once

#include <c10/core/TensorImpl.h>

#include <atomic>

#include "observer.h"
#include "sidetrace_private.h"

namespace allocations
{

// The outermost of ATen's, or else the innermost of any other.
struct Operator {
    sidetrace_name name;
    bool is_aten;
    bool is_backward;
};

inline thread_local Operator current;
// Null unless memory is watched. Relaxed: the library's table has a lock of its own.
inline std::atomic<site_finder *> find_site;

inline bool are_watched()
{
    return find_site.load(std::memory_order_relaxed) != nullptr;
}

// An address of 0 is a request that failed.
inline void note_allocation(uintptr_t address, size_t bytes, uint8_t device, int64_t reserved)
{
    site_finder *find = find_site.load(std::memory_order_relaxed);
    if (!find)
        return;
    sidetrace_private_block block{address, static_cast<int64_t>(bytes), reserved, current.name,
                                  device};
    sidetrace_private_site site = find(current.is_backward);
    sidetrace_private_memory()->note_allocation(&block, &site);
}

// `bytes` is 0 if the allocator does not tell.
inline void note_free(uintptr_t address, size_t bytes, uint8_t device, int64_t reserved)
{
    sidetrace_private_block block{address, static_cast<int64_t>(bytes), reserved, 0, device};
    if (are_watched())
        sidetrace_private_memory()->note_free(&block);
}

inline void find_block(const void *tensor, sidetrace_private_block *block)
{
    const c10::Storage &storage = static_cast<const c10::TensorImpl *>(tensor)->unsafe_storage();
    if (!storage)
        return;
    // The other ways to it raise for a fake tensor, or copy a shared one.
    const c10::DataPtr &data = storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
    c10::Device device = data.device();
    if (data.get() && (device.is_cpu() || (device.is_cuda() && device.has_index())))
        *block = {reinterpret_cast<uintptr_t>(data.get()),
                  storage.sym_nbytes().maybe_as_int().value_or(0), 0, 0,
                  static_cast<uint8_t>(device.is_cpu() ? 0 : 1 + device.index())};
}

} // namespace allocations
