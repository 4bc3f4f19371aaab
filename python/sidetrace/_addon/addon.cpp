// The two things that take PyTorch's C++ headers. No exception leaves this file.
#include "addon.h"

#include <optional>

#include "collectives.h"
#include "cpu_memory.h"
#include "cuda_memory.h"
#include "gloo_groups.h"

namespace
{

sidetrace_span begin_collective(const aten_function *given, uint64_t activity, bool has_inputs,
                                sidetrace_arg *items, size_t count)
{
    const auto &function = *reinterpret_cast<const at::RecordFunction *>(given);
    std::string_view name = function.name();
    Arguments args{items, count};
    std::optional<collectives::Message> message;
    try {
        if (name.substr(0, name.find(':')) == "gloo")
            gloo_groups::describe(args);
        else if (function.isNcclMeta())
            collectives::describe_message(function, message.emplace(), args);
        else if (has_inputs)
            collectives::describe_group(function.inputs(), args);
    } catch (...) { // NOLINT(bugprone-empty-catch): the span has the arguments found so far
    }
    return sidetrace_begin_text(activity, name.data(), name.size(), args.items, args.count);
}

const char *watch_memory(allocation_noter *note)
{
    bool is_on = note != nullptr;
    allocations::noter.store(note, std::memory_order_relaxed);
    bool has_cpu = cpu_memory::watch(is_on);
    if (!cuda_memory::watch(is_on))
        return "The GPU's allocations were not recorded. That takes PyTorch's native CUDA "
               "allocator, and CUDA's headers when the add-on is built.";
    return has_cpu
               ? nullptr
               : "The CPU's allocations were not recorded, since the job has its own allocator.";
}

} // namespace

extern "C" SIDETRACE_API const addon sidetrace_addon = {watch_memory, allocations::find_block,
                                                        begin_collective, gloo_groups::begin_call,
                                                        gloo_groups::end_call};
