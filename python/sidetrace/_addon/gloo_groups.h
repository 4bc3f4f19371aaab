// Gives gloo's spans their process group and sequence number, which gloo itself does not tell.
//
// An operator's inputs would name the group, but PyTorch hands over those of all operators or none.
// So each group gets a hook, which leaves the facts in the thread's debug info for the length of
// the c10d:: operator. PyTorch carries that info to the thread on which gloo does the work.
#pragma once

#include "collectives.h"

#ifdef WITH_GROUP_HOOKS
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include <atomic>
#include <mutex>
#include <set>

namespace gloo_groups
{

struct Group {
    std::string name;
    std::string description;
    std::atomic<int64_t> collectives; // a count, which orders nothing
};

struct Call final : c10::DebugInfoBase {
    std::shared_ptr<const Group> group; // null until the hook has run
    int64_t sequence = 0;               // 0 for a send or a receive
};

constexpr int64_t hook_id = 0x7369646574726163; // any that no one else takes
inline constexpr std::string_view kind_name = "SIDETRACE_COLLECTIVE";
inline constexpr c10::DebugInfoKind call_kind(&kind_name);
inline const sidetrace_name sequence_key = make_key("Seq");

// Sequentially consistent.
inline std::atomic<const group_name *> newest_hooked;
inline std::atomic<int> open_calls;
inline std::mutex hooking;
inline thread_local Call *open_call = nullptr;

inline void note_call(const std::shared_ptr<Group> &group, const c10d::PreHookArgs &args)
{
    // Not every rank of the group takes part in these, so they would put the counts out of step.
    using Name = c10d::HookOpName;
    if (args.name == Name::SPLIT || args.name == Name::NEW_WINDOW)
        return;
    bool is_counted = args.name != Name::SEND && args.name != Name::RECV;
    int64_t sequence =
        is_counted ? group->collectives.fetch_add(1, std::memory_order_relaxed) + 1 : 0;
    if (Call *call = std::exchange(open_call, nullptr)) {
        call->group = group;
        call->sequence = sequence;
    }
}

inline void hook(const char *name)
try {
    c10::intrusive_ptr<c10d::ProcessGroup> process_group = c10d::resolve_process_group(name);
    std::set<c10d::Backend *> backends;
    bool has_gloo = false;
    for (c10::Device device : process_group->getDeviceTypes()) {
        c10d::Backend *backend = process_group->getBackend(device.type()).get();
        backends.insert(backend);
        has_gloo |= backend->getBackendName() == "gloo";
    }
    if (!has_gloo)
        return;
    auto group = std::make_shared<Group>();
    group->name = name;
    group->description = process_group->getGroupDesc();
    for (c10d::Backend *backend : backends) // for those that came before the hook
        group->collectives += static_cast<int64_t>(backend->getSequenceNumberForGroup());
    process_group->registerPreHook(
        hook_id, [group](const c10d::PreHookArgs &args) { note_call(group, args); });
} catch (...) { // NOLINT(bugprone-empty-catch): it has been destroyed, or does not count
}

inline void hook_new_groups(const group_name *newest)
{
    for (const group_name *group = newest; group != newest_hooked.load(); group = group->older)
        hook(group->text);
    newest_hooked.store(newest);
}

// At the start of a c10d:: operator. If true, call `end_call` at its end.
inline bool begin_call(const group_name *(*newest_group)()) noexcept
try {
    auto call = std::make_shared<Call>();
    c10::ThreadLocalDebugInfo::_push(call_kind, call);
    open_call = call.get();
    // PyTorch lets no hook be added during a collective. A thread that comes meanwhile finds the
    // same new groups, and waits for the few microseconds that their hooks take.
    const group_name *newest = newest_group();
    if (newest == newest_hooked.load()) {
        open_calls.fetch_add(1);
        return true;
    }
    std::lock_guard<std::mutex> held(hooking);
    if (open_calls.fetch_add(1) == 0)
        hook_new_groups(newest_group());
    return true;
} catch (...) {
    return false;
}

inline void end_call() noexcept
try {
    open_call = nullptr;
    open_calls.fetch_sub(1);
    c10::ThreadLocalDebugInfo::_pop(call_kind);
} catch (...) { // NOLINT(bugprone-empty-catch): another's guard has already removed it
}

// For a gloo: span. The arguments borrow from the thread's debug info.
inline void describe(Arguments &args)
{
    const auto *call = static_cast<const Call *>(c10::ThreadLocalDebugInfo::get(call_kind));
    if (!call || !call->group)
        return;
    args.add(collectives::name_key, call->group->name, SIDETRACE_ARG_TEXT);
    args.add(collectives::description_key, call->group->description, SIDETRACE_ARG_TEXT);
    if (call->sequence != 0)
        args.add(sequence_key, call->sequence);
}

} // namespace gloo_groups

#else

namespace gloo_groups
{

inline bool begin_call(const group_name *(* /*newest_group*/)())
{
    return false;
}

inline void end_call()
{
}

inline void describe(Arguments & /*args*/)
{
}

} // namespace gloo_groups

#endif
