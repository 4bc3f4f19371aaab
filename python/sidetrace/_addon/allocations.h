// Passes allocations on.
#pragma once

#include <c10/core/TensorImpl.h>

#include <atomic>

#include "addon.h"

namespace allocations
{

// Null unless memory is watched. Relaxed: the library's table has a lock of its own.
inline std::atomic<allocation_noter *> noter;

// An address of 0 is a request that failed.
inline void note_allocation(uintptr_t address, size_t bytes, uint8_t device, int64_t reserved)
{
    sidetrace_private_block block{address, static_cast<int64_t>(bytes), reserved, 0, device};
    if (allocation_noter *note = noter.load(std::memory_order_relaxed))
        note(&block);
}

// `bytes` is 0 if the allocator does not tell.
inline void note_free(uintptr_t address, size_t bytes, uint8_t device, int64_t reserved)
{
    sidetrace_private_block block{address, static_cast<int64_t>(bytes), reserved, 0, device};
    if (noter.load(std::memory_order_relaxed))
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
