// Forwards ATen's RecordFunction callbacks to sidetrace. No exception leaves this file.
#include <ATen/core/ATenOpList.h>
#include <ATen/record_function.h>

#include <atomic>
#include <cstdio>
#include <optional>
#include <string_view>
#include <utility>

#include "collectives.h"
#include "cpu_memory.h"
#include "cuda_memory.h"
#include "flops.h"
#include "gloo_groups.h"
#include "observer.h"
#include "recycled.h"
#include "shape_memo.h"
#include "sidetrace_source.h"

namespace
{

constexpr std::string_view optimizer_prefix = "Optimizer.step#";
constexpr std::string_view step_prefix = "ProfilerStep#";

enum class Role : uint8_t { plain, optimizer_step, collective };

struct Operation final : at::ObserverContext, Recycled<Operation> {
    sidetrace_span span{};
    Role role = Role::plain;
    allocations::Operator *allocating = nullptr; // its thread's, if it has changed that
    allocations::Operator outer;                 // and what that was before
};

thread_local int open_optimizer_steps = 0;
thread_local uint32_t optimizer_step = 0; // the number of the one that is open, or 0
thread_local bool has_deferred_step = false;
std::atomic<uint32_t> optimizer_steps_begun; // a count, which orders nothing

sidetrace_name sequence_key;
sidetrace_name forward_thread_key;
sidetrace_name flow_key;
std::optional<at::CallbackHandle> callback;
// Relaxed: `configure` stores them before the window opens.
std::atomic<bool> wants_shapes;
std::atomic<bool> wants_flops;
std::atomic<const group_name *(*)()> newest_group;

Memo<11> aten_names; // by the address of the name in the operator's schema
ShapeMemo shape_memo;

// An autograd node is known by the thread that made it and its sequence number there. Of the
// forward operators that saw that number, the last to begin made the node.
template <typename Args> void describe_autograd(const at::RecordFunction &function, Args &args)
{
    int64_t sequence = function.seqNr();
    if (sequence < 0)
        return;
    auto forward_thread = static_cast<int64_t>(function.forwardThreadId());
    args.add(sequence_key, sequence);
    args.add(forward_thread_key, forward_thread);
    if (forward_thread == 0)
        args.add(flow_key, static_cast<int64_t>(function.threadId()) << 40 | sequence,
                 SIDETRACE_ARG_FLOW_FROM);
    else if (function.scope() == at::RecordScope::BACKWARD_FUNCTION)
        args.add(flow_key, forward_thread << 40 | sequence, SIDETRACE_ARG_FLOW_TO);
}

C10_NOINLINE sidetrace_span begin_span(const at::RecordFunction &function, uint64_t activity,
                                       std::string_view name)
{
    Arguments args;
    Shapes shapes;
    std::optional<collectives::Message> message;
    describe_autograd(function, args);
    try {
        if (function.isNcclMeta())
            collectives::describe_message(function, message.emplace(), args);
        if (starts_with(name, "gloo:"))
            gloo_groups::describe(args);
        if (wants_flops.load(std::memory_order_relaxed))
            flops::describe(name, function.inputs(), args);
        if (wants_shapes.load(std::memory_order_relaxed)) {
            shapes.describe(function.inputs(), args);
            if (starts_with(name, "c10d::"))
                collectives::describe_group(function.inputs(), args);
        }
    } catch (...) { // NOLINT(bugprone-empty-catch): the span has the arguments found so far
    }
    return sidetrace_begin_text(activity, name.data(), name.size(), args.items.data(), args.count);
}

// Only the schemas of these are never freed.
bool is_built_in(const at::RecordFunction &function)
{
    std::optional<c10::OperatorName> name = function.operator_name();
    return name && !at::is_custom_op(*name);
}

// 0 if the operator is to be recorded by its text.
C10_NOINLINE sidetrace_name intern_name(const at::RecordFunction &function, const char *text)
{
    std::string_view name = text;
    if (function.isNcclMeta() || starts_with(name, "c10d::"))
        return 0;
    sidetrace_name interned = intern_if_room(name);
    if (interned != 0 && starts_with(name, "aten::") && is_built_in(function))
        aten_names.add(reinterpret_cast<uintptr_t>(text), [interned] { return interned; });
    return interned;
}

// The usual way, which handles no text. False if the operator needs begin_span.
bool begin_known_operator(const at::RecordFunction &function, const char *text,
                          sidetrace_span &span)
try {
    sidetrace_name known = aten_names.find(reinterpret_cast<uintptr_t>(text));
    sidetrace_name name = known != 0 ? known : intern_name(function, text);
    if (name == 0)
        return false;
    PlainArguments args;
    describe_autograd(function, args);
    if (wants_flops.load(std::memory_order_relaxed))
        flops::describe(text, function.inputs(), args);
    if (wants_shapes.load(std::memory_order_relaxed) && !function.inputs().empty() &&
        !shape_memo.describe(function.inputs(), optimizer_step, args))
        return false;
    span = sidetrace_private_begin_operator(SIDETRACE_CPU_OP, name, args.items.data(), args.count);
    return true;
} catch (...) {
    return false;
}

C10_NOINLINE void begin_annotation(const at::RecordFunction &function, Operation &operation)
{
    std::string_view name = function.name();
    char renamed[64];
    if (starts_with(name, step_prefix)) {
        // Another profiler's steps, which tools would take for a second set of ours.
        std::snprintf(renamed, sizeof renamed, "torch.profiler step %s",
                      name.data() + step_prefix.size());
        name = renamed;
    }
    operation.span = begin_span(function, SIDETRACE_USER_ANNOTATION, name);
    if (!starts_with(name, optimizer_prefix) || function.isAsync())
        return;
    operation.role = Role::optimizer_step;
    if (open_optimizer_steps++ == 0)
        optimizer_step = optimizer_steps_begun.fetch_add(1, std::memory_order_relaxed) + 1;
}

C10_NOINLINE void begin_other_operator(const at::RecordFunction &function, std::string_view name,
                                       Operation &operation)
{
    operation.span = begin_span(function, SIDETRACE_CPU_OP, name);
    auto *newest = newest_group.load(std::memory_order_relaxed);
    if (newest && starts_with(name, "c10d::") && gloo_groups::begin_call(newest))
        operation.role = Role::collective;
}

C10_NOINLINE void name_allocations(const at::RecordFunction &function, Operation &operation)
{
    allocations::Operator &current = allocations::current;
    const char *text = function.name();
    sidetrace_name known = aten_names.find(reinterpret_cast<uintptr_t>(text));
    if ((known != 0 && current.is_aten) || function.isAsync())
        return;
    std::string_view name = known != 0 ? "aten::" : text;
    bool is_engine = starts_with(name, "autograd::engine::");
    if (current.is_aten && !is_engine)
        return;
    operation.allocating = &current;
    operation.outer = current;
    current = {known != 0 || is_engine ? known : intern_if_room(name), starts_with(name, "aten::"),
               current.is_backward || is_engine};
}

std::unique_ptr<at::ObserverContext> begin_operation(const at::RecordFunction &function)
{
    bool is_annotation = function.scope() == at::RecordScope::USER_SCOPE;
    if (!is_annotation && !sidetrace_is_recording(SIDETRACE_CPU_OP))
        return nullptr;
    std::unique_ptr<Operation> operation(new Operation);
    if (!operation) // this counts it as dropped
        sidetrace_begin_text(is_annotation ? SIDETRACE_USER_ANNOTATION : SIDETRACE_CPU_OP, nullptr,
                             0, nullptr, 0);
    else if (is_annotation)
        begin_annotation(function, *operation);
    else if (const char *name = function.name();
             !begin_known_operator(function, name, operation->span))
        begin_other_operator(function, name, *operation);
    if (allocations::are_watched() && operation && !is_annotation)
        name_allocations(function, *operation);
    return operation;
}

void end_operation(const at::RecordFunction & /*function*/, at::ObserverContext *context)
{
    const auto *operation = static_cast<const Operation *>(context);
    if (!operation)
        return;
    sidetrace_end(operation->span);
    if (operation->allocating && operation->allocating == &allocations::current)
        allocations::current = operation->outer;
    if (operation->role == Role::plain)
        return;
    if (operation->role == Role::collective) {
        gloo_groups::end_call();
        return;
    }
    if (open_optimizer_steps == 0)
        return;
    if (--open_optimizer_steps > 0)
        return;
    optimizer_step = 0;
    if (has_deferred_step) {
        has_deferred_step = false;
        sidetrace_step_inferred(OPTIMIZER_STEP_SOURCE);
    }
}

bool defer_step()
{
    // A step that is still deferred shows that the annotation is the program's, around many steps.
    if (has_deferred_step)
        sidetrace_step_inferred(OPTIMIZER_STEP_SOURCE);
    has_deferred_step = open_optimizer_steps > 0;
    return has_deferred_step;
}

bool layout_is_as_compiled()
{
    constexpr int64_t sequence = 271828;
    static bool has_matched;
    at::CallbackHandle probe = at::addThreadLocalCallback(at::RecordFunctionCallback(
        [](const at::RecordFunction &seen) -> std::unique_ptr<at::ObserverContext> {
            has_matched = seen.scope() == at::RecordScope::USER_SCOPE && seen.seqNr() == sequence &&
                          seen.forwardThreadId() == 0 &&
                          std::string_view(seen.name()) == "sidetrace";
            return nullptr;
        }));
    {
        at::RecordFunction function(at::RecordScope::USER_SCOPE);
        function.before("sidetrace", sequence);
    }
    at::removeCallback(probe);
    return has_matched;
}

bool install()
try {
    sequence_key = sidetrace_intern("Sequence number");
    forward_thread_key = sidetrace_intern("Fwd thread id");
    flow_key = sidetrace_intern("fwdbwd");
    at::is_custom_op({"", ""}); // makes its table, which the job's thread should not
    return layout_is_as_compiled();
} catch (...) {
    return false;
}

// Autograd goes through every callback and each of its scopes twice for each node, even through one
// that is disabled. So there is none between captures, and it has no scope of mobile builds.
// Adding and removing take the same lock of PyTorch's as disabling does.
bool configure(const sidetrace_request *request)
try {
    if (auto handle = std::exchange(callback, std::nullopt))
        at::removeCallback(*handle);
    if (!request || !(request->activities & (SIDETRACE_CPU_OP | SIDETRACE_USER_ANNOTATION)))
        return true;
    wants_shapes.store(request->shapes, std::memory_order_relaxed);
    wants_flops.store(request->flops, std::memory_order_relaxed);
    using Scope = at::RecordScope;
    callback = at::addGlobalCallback(
        at::RecordFunctionCallback(begin_operation, end_operation)
            .needsInputs(request->shapes || request->flops)
            .scopes({Scope::FUNCTION, Scope::BACKWARD_FUNCTION, Scope::TORCHSCRIPT_FUNCTION,
                     Scope::USER_SCOPE, Scope::STATIC_RUNTIME_OP, Scope::STATIC_RUNTIME_MODEL}));
    return true;
} catch (...) {
    return false;
}

const char *watch_memory(site_finder *find_site)
{
    bool is_on = find_site != nullptr;
    allocations::find_site.store(find_site, std::memory_order_relaxed);
    bool has_cpu = cpu_memory::watch(is_on);
    if (!cuda_memory::watch(is_on))
        return "The GPU's allocations were not recorded. That takes PyTorch's native CUDA "
               "allocator,"
               " and CUDA's headers when the observer is built.";
    return has_cpu
               ? nullptr
               : "The CPU's allocations were not recorded, since the job has its own allocator.";
}

void follow_groups(const group_name *(*newest)())
{
    newest_group.store(newest, std::memory_order_relaxed);
}

} // namespace

extern "C" SIDETRACE_API const observer sidetrace_observer = {
    install, configure, watch_memory, allocations::find_block, defer_step, follow_groups};
