// What a collective's operators say about the message and the process group.
#pragma once

#include <torch/csrc/profiler/util.h>

#include <string_view>

#include "addon.h"

inline sidetrace_name make_key(const char *text) noexcept
{
    return sidetrace_intern(text);
}

// Texts are borrowed until the event is recorded.
struct Arguments {
    sidetrace_arg *items;
    size_t count;

    void add(sidetrace_name key, int64_t value)
    {
        if (count < ADDON_MAX_ARGS)
            items[count++] = {key, SIDETRACE_ARG_INT, {value}, 0};
    }

    void add(sidetrace_name key, std::string_view text, sidetrace_arg_type type)
    {
        if (count == ADDON_MAX_ARGS)
            return;
        items[count] = {key, type, {}, text.size()};
        items[count++].value.text = text.data();
    }
};

namespace collectives
{

// Members of c10d::ProcessGroup, for builds that lack its header. They are NULL in a PyTorch
// without torch.distributed.
#if _GLIBCXX_USE_CXX11_ABI
#define GROUP_METHOD(name) "_ZNK4c10d12ProcessGroup12" name "B5cxx11Ev"
#else
#define GROUP_METHOD(name) "_ZNK4c10d12ProcessGroup12" name "Ev"
#endif
[[gnu::weak, gnu::visibility("default")]] const std::string &
group_name(const void *group) __asm__(GROUP_METHOD("getGroupName"));
[[gnu::weak, gnu::visibility("default")]] const std::string &
group_description(const void *group) __asm__(GROUP_METHOD("getGroupDesc"));

inline const sidetrace_name name_key = make_key("Process Group Name");
inline const sidetrace_name description_key = make_key("Process Group Description");

// For the c10d:: operators, which every backend goes through.
inline void describe_group(c10::ArrayRef<const c10::IValue> inputs, Arguments &args)
{
    if (!group_name || !group_description)
        return;
    for (const c10::IValue &input : inputs) {
        if (!input.isCustomClass() ||
            input.toObjectRef().name() != "__torch__.torch.classes.c10d.ProcessGroup")
            continue;
        const void *group = input.toObjectRef().getSlot(0).toCapsule().get();
        args.add(name_key, group_name(group), SIDETRACE_ARG_TEXT);
        args.add(description_key, group_description(group), SIDETRACE_ARG_TEXT);
        return;
    }
}

// Each value is JSON.
using Message = std::unordered_map<std::string, std::string>;

// For NCCL's record_param_comms. The arguments borrow from `message`.
inline void describe_message(const at::RecordFunction &function, Message &message, Arguments &args)
{
    if (!c10::ThreadLocalDebugInfo::get(c10::DebugInfoKind::PARAM_COMMS_INFO))
        return;
    message = torch::profiler::impl::saveNcclMeta(function);
    for (const auto &[key, value] : message)
        args.add(sidetrace_intern(key.c_str()), value, SIDETRACE_ARG_JSON);
}

} // namespace collectives
