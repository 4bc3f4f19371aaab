#include "observer.h"

#include <stdio.h>
#include <stdlib.h>

#include "flops.h"
#include "memo.h"
#include "runtime/lock.h"
#include "shapes.h"

#define OPTIMIZER_PREFIX "Optimizer.step#"
#define STEP_PREFIX "ProfilerStep#"
#define NCCL_ANNOUNCEMENT "record_param_comms"
#define NOT_INLINED __attribute__((noinline))

enum { MAX_SPARES = 32 };

/* Tells a thread from all others, also from one that had its address before. */
struct thread_mark {
    const void *address;
    uint64_t exits;
};

struct operation {
    struct aten_context context;
    sidetrace_span span;
    /* On the thread that made it, these spare a look-up of that thread's storage. */
    struct thread_mark maker;
    struct thread *thread;
    enum { PLAIN, OPTIMIZER_STEP, COLLECTIVE } role;
    bool has_changed_allocating;
    struct allocating_operator outer; /* what its thread's was before */
};

static _Thread_local struct thread {
    struct sidetrace_private_thread *recorder; /* set before it has an operation */
    size_t spare_count;
    struct operation *spares[MAX_SPARES];
    bool is_freed_at_exit;
    struct allocating_operator allocating;
    int open_optimizer_steps;
    uint32_t optimizer_step; /* the number of the one that is open, or 0 */
    bool has_deferred_step;
    struct shape_texts texts;
    struct sidetrace_arg *described; /* inside observer_describe_inputs */
    size_t described_count;
} this_thread;

static pthread_key_t exit_key;
static sidetrace_name sequence_key, forward_thread_key, flow_key, flops_key;
static struct memo names;
static _Atomic uint32_t optimizer_steps_begun; /* a count, which orders nothing */
/* Relaxed: the C library orders a thread's exit before the reuse of its address. */
static _Atomic uint64_t thread_exits;

/* Relaxed: they are stored before the window opens. */
static _Atomic bool wants_shapes, wants_flops, follows_allocations;
static const struct group_name *(*_Atomic newest_group)(void);
/* Sequentially consistent. Once set, the add-on stays. */
static const struct addon *_Atomic addon;
static _Atomic bool has_missed_addon;

/* Guards `callback`, and keeps forks out: PyTorch then holds a lock of its own, on which the child
 * would hang at its first operator. No other lock of ours is taken under it. */
static struct lock switch_lock = LOCK_INIT(LOCK_OBSERVER_SWITCH);
static uint64_t callback; /* or 0 */

#define RELAXED(flag) atomic_load_explicit(&(flag), memory_order_relaxed)

/* ---- A thread's memory ---- */

static inline struct thread_mark own_mark(void)
{
#ifdef __x86_64__
    const void *address;
    __asm__("mov %%fs:0, %0" : "=r"(address)); /* the built-in needs GCC 11 here */
#else
    const void *address = __builtin_thread_pointer();
#endif
    return (struct thread_mark){address, RELAXED(thread_exits)};
}

/* It can be wrong only by saying no, for an operator during which another thread has exited. */
static inline bool is_surely_own(const struct operation *operation)
{
    struct thread_mark mark = own_mark();
    return operation->maker.address == mark.address && operation->maker.exits == mark.exits;
}

static void note_thread_exit(void)
{
    atomic_fetch_add_explicit(&thread_exits, 1, memory_order_relaxed);
}

static void free_thread(void *argument)
{
    struct thread *self = argument;
    note_thread_exit();
    while (self->spare_count > 0)
        free(self->spares[--self->spare_count]);
    shapes_free(&self->texts);
    self->is_freed_at_exit = false;
}

static void keep_operation(struct aten_context *context)
{
    struct operation *operation = (struct operation *)context;
    if (is_surely_own(operation) && operation->thread->spare_count < MAX_SPARES)
        operation->thread->spares[operation->thread->spare_count++] = operation;
    else
        free(operation);
}

NOT_INLINED static struct operation *allocate_operation(struct thread *self)
{
    static const struct aten_destructors destructors = {.destroy_and_free = keep_operation};
    if (!self->is_freed_at_exit)
        self->is_freed_at_exit = pthread_setspecific(exit_key, self) == 0;
    self->recorder = sidetrace_private_this_thread();
    struct operation *operation = self->is_freed_at_exit ? malloc(sizeof *operation) : NULL;
    if (operation)
        *operation =
            (struct operation){.context = {&destructors}, .maker = own_mark(), .thread = self};
    return operation;
}

/* ---- Arguments ---- */

/* The numbers: autograd's, and the flops. An autograd node is known by the thread that made it and
 * its sequence number there. Of the forward operators that saw that number, the last to begin made
 * the node. */
static inline size_t describe(const struct aten_function *function, struct text name,
                              struct sidetrace_private_arg *args)
{
    size_t count = 0;
    int64_t sequence = ATEN_FIELD(int64_t, function, aten.layout.sequence);
    if (sequence >= 0) {
        uint64_t number = (uint64_t)sequence;
        uint64_t maker = ATEN_FIELD(uint64_t, function, aten.layout.forward_thread);
        uint64_t thread = ATEN_FIELD(uint64_t, function, FUNCTION_THREAD);
        args[count++] = (struct sidetrace_private_arg){number, sequence_key, SIDETRACE_ARG_INT};
        args[count++] =
            (struct sidetrace_private_arg){maker, forward_thread_key, SIDETRACE_ARG_INT};
        if (maker == 0 || aten_scope(function) == SCOPE_BACKWARD)
            args[count++] = (struct sidetrace_private_arg){
                (maker == 0 ? thread : maker) << 40 | number, flow_key,
                maker == 0 ? SIDETRACE_ARG_FLOW_FROM : SIDETRACE_ARG_FLOW_TO};
    }
    int64_t flops = RELAXED(wants_flops) ? flops_estimate(name, aten_inputs(function)) : 0;
    if (flops > 0)
        args[count++] =
            (struct sidetrace_private_arg){(uint64_t)flops, flops_key, SIDETRACE_ARG_INT};
    return count;
}

static bool is_collective(struct text name)
{
    return text_is(name, NCCL_ANNOUNCEMENT) || text_starts(name, "c10d::") ||
           text_starts(name, "gloo:");
}

NOT_INLINED static sidetrace_span begin_by_text(const struct aten_function *function,
                                                uint64_t activity, struct text name)
{
    struct sidetrace_private_arg numbers[SIDETRACE_PRIVATE_MAX_ARGS];
    struct sidetrace_arg args[ADDON_MAX_ARGS];
    size_t count = describe(function, name, numbers);
    for (size_t at = 0; at < count; at++)
        args[at] = (struct sidetrace_arg){
            numbers[at].key, numbers[at].type, {.integer = (int64_t)numbers[at].value}, 0};
    bool has_shapes = RELAXED(wants_shapes) && aten_inputs(function).count > 0;
    if (has_shapes)
        count += shapes_write(aten_inputs(function), &this_thread.texts, args + count);
    const struct addon *loaded = is_collective(name) ? atomic_load(&addon) : NULL;
    if (loaded)
        return loaded->begin_collective(function, activity, has_shapes, args, count);
    if (text_is(name, NCCL_ANNOUNCEMENT))
        atomic_store(&has_missed_addon, true);
    return sidetrace_begin_text(activity, name.bytes, name.length, args, count);
}

/* 0 if the operator is to be recorded by its text. */
NOT_INLINED static sidetrace_name intern_name(struct text name, uint64_t hash)
{
    sidetrace_name interned =
        is_collective(name) ? 0 : sidetrace_private_intern_if_room(name.bytes, name.length);
    if (interned != 0)
        memo_add(&names, hash, interned);
    return interned;
}

/* ---- The callbacks ---- */

NOT_INLINED static void begin_annotation(const struct aten_function *function, struct text name,
                                         struct operation *operation)
{
    char renamed[64];
    struct thread *self = &this_thread;
    if (self->described) {
        operation->span = (sidetrace_span){0};
        self->described_count = shapes_write(aten_inputs(function), &self->texts, self->described);
        return;
    }
    if (text_starts(name, STEP_PREFIX)) {
        /* Another profiler's steps, which tools would take for a second set of ours. */
        snprintf(renamed, sizeof renamed, "torch.profiler step %s",
                 name.bytes + strlen(STEP_PREFIX));
        name = text_of(renamed);
    }
    operation->span = begin_by_text(function, SIDETRACE_USER_ANNOTATION, name);
    if (!text_starts(name, OPTIMIZER_PREFIX) || aten.is_async(function))
        return;
    operation->role = OPTIMIZER_STEP;
    if (self->open_optimizer_steps++ == 0)
        self->optimizer_step =
            atomic_fetch_add_explicit(&optimizer_steps_begun, 1, memory_order_relaxed) + 1;
}

NOT_INLINED static void begin_other_operator(const struct aten_function *function, struct text name,
                                             struct operation *operation)
{
    operation->span = begin_by_text(function, SIDETRACE_CPU_OP, name);
    const struct group_name *(*newest)(void) = RELAXED(newest_group);
    const struct addon *loaded = newest && text_starts(name, "c10d::") ? atomic_load(&addon) : NULL;
    if (loaded && loaded->begin_call(newest))
        operation->role = COLLECTIVE;
}

static void name_allocations(const struct aten_function *function, struct text name,
                             sidetrace_name interned, struct operation *operation,
                             struct allocating_operator *current)
{
    bool is_engine = text_starts(name, "autograd::engine::");
    if ((current->is_aten && !is_engine) || aten.is_async(function))
        return;
    if (interned == 0)
        interned = sidetrace_private_intern_if_room(name.bytes, name.length);
    operation->has_changed_allocating = true;
    operation->outer = *current;
    *current = (struct allocating_operator){is_engine ? 0 : interned, text_starts(name, "aten::"),
                                            current->is_backward || is_engine};
}

static void begin_operator(struct thread *self, const struct aten_function *function,
                           struct text name, struct operation *operation)
{
    uint64_t hash = hash_text(name);
    sidetrace_name interned = memo_find(&names, hash);
    if (UNLIKELY(interned == 0))
        interned = intern_name(name, hash);
    struct sidetrace_private_arg args[SIDETRACE_PRIVATE_MAX_ARGS];
    size_t count = describe(function, name, args);
    bool is_interned = interned != 0;
    if (is_interned && RELAXED(wants_shapes) && aten_inputs(function).count > 0)
        is_interned = shapes_recall(aten_inputs(function), self->optimizer_step, &self->texts,
                                    &args[count++]);
    if (is_interned)
        operation->span = sidetrace_private_begin_on(self->recorder, interned, args, count);
    else
        begin_other_operator(function, name, operation);
    if (RELAXED(follows_allocations))
        name_allocations(function, name, interned, operation, &self->allocating);
}

static inline struct aten_context *begin_operation(const struct aten_function *function)
{
    bool is_annotation = aten_scope(function) == SCOPE_USER;
    if (!is_annotation && !sidetrace_is_recording(SIDETRACE_CPU_OP))
        return NULL;
    struct thread *self = &this_thread;
    __asm__("" : "+r"(self)); /* or the compiler asks for the address again at each use */
    struct operation *operation =
        self->spare_count > 0 ? self->spares[--self->spare_count] : allocate_operation(self);
    if (!operation) { /* this counts it as dropped */
        sidetrace_begin_text(is_annotation ? SIDETRACE_USER_ANNOTATION : SIDETRACE_CPU_OP, NULL, 0,
                             NULL, 0);
        return NULL;
    }
    operation->maker.exits = RELAXED(thread_exits);
    operation->role = PLAIN;
    operation->has_changed_allocating = false;
    struct text name = text_of(aten.name(function));
    if (is_annotation)
        begin_annotation(function, name, operation);
    else
        begin_operator(self, function, name, operation);
    return &operation->context;
}

ATEN_BEGIN_CALLBACK(observer_begin, begin_operation);

static void end_optimizer_step(struct thread *self)
{
    if (self->open_optimizer_steps == 0)
        return;
    if (--self->open_optimizer_steps > 0)
        return;
    self->optimizer_step = 0;
    if (self->has_deferred_step) {
        self->has_deferred_step = false;
        sidetrace_step_inferred(OPTIMIZER_STEP_SOURCE);
    }
}

NOT_INLINED static void end_other_operation(const struct operation *operation)
{
    sidetrace_end(operation->span);
    if (operation->has_changed_allocating && operation->thread == &this_thread)
        this_thread.allocating = operation->outer;
    if (operation->role == COLLECTIVE)
        atomic_load(&addon)->end_call();
    else if (operation->role == OPTIMIZER_STEP)
        end_optimizer_step(&this_thread);
}

static void end_operation(const struct aten_function *function, struct aten_context *context)
{
    (void)function;
    const struct operation *operation = (const struct operation *)context;
    if (!operation)
        return;
    if (operation->role == PLAIN && !operation->has_changed_allocating && is_surely_own(operation))
        sidetrace_private_end_on(operation->thread->recorder, operation->span);
    else
        end_other_operation(operation);
}

/* ---- Switches ---- */

/* Autograd goes through every callback and each of its scopes twice for each node, even through one
 * that is disabled. So there is none between captures, and it has no scope of mobile builds.
 * Without operators it has only the scope of annotations, and they keep PyTorch's fast path.
 * Adding and removing take the same lock of PyTorch's as disabling does. */
void observer_configure(const struct sidetrace_request *request)
{
    static const enum aten_scope scopes[] = {SCOPE_OPERATOR,        SCOPE_BACKWARD,
                                             SCOPE_TORCHSCRIPT,     SCOPE_USER,
                                             SCOPE_STATIC_OPERATOR, SCOPE_STATIC_MODEL};
    HOLD(&switch_lock);
    if (callback != 0)
        aten.remove_callback(callback);
    callback = 0;
    if (!request || !(request->activities & (SIDETRACE_CPU_OP | SIDETRACE_USER_ANNOTATION)))
        return;
    atomic_store_explicit(&wants_shapes, request->shapes, memory_order_relaxed);
    atomic_store_explicit(&wants_flops, request->flops, memory_order_relaxed);
    union aten_padded_callback padded = {.room = {0}};
    padded.callback.begin = (void (*)(void))observer_begin;
    padded.callback.end = end_operation;
    padded.callback.probability = 1;
    padded.callback.needs_inputs = request->shapes || request->flops;
    for (size_t at = 0; at < COUNT_OF(scopes); at++)
        padded.callback.scopes[scopes[at]] =
            scopes[at] == SCOPE_USER || (request->activities & SIDETRACE_CPU_OP);
    callback = aten.add_callback(padded);
}

static void before_fork(void)
{
    lock_take(&switch_lock);
}

static void after_fork(void)
{
    lock_give(&switch_lock);
}

static void after_fork_in_child(void)
{
    note_thread_exit(); /* of all the others */
    after_fork();
}

bool observer_prepare(void)
{
    sequence_key = sidetrace_intern("Sequence number");
    forward_thread_key = sidetrace_intern("Fwd thread id");
    flow_key = sidetrace_intern("fwdbwd");
    flops_key = sidetrace_intern("flops");
    shapes_prepare();
    return pthread_key_create(&exit_key, free_thread) == 0 &&
           pthread_atfork(before_fork, after_fork, after_fork_in_child) == 0;
}

void observer_use_addon(const struct addon *loaded)
{
    atomic_store(&addon, loaded);
}

bool observer_has_missed_addon(void)
{
    return atomic_exchange(&has_missed_addon, false);
}

void observer_follow_groups(const struct group_name *(*newest)(void))
{
    atomic_store_explicit(&newest_group, newest, memory_order_relaxed);
}

bool observer_wants_shapes(void)
{
    return RELAXED(wants_shapes);
}

size_t observer_describe_inputs(void (*announce)(void *context), void *context,
                                struct sidetrace_arg *args)
{
    this_thread.described = args;
    this_thread.described_count = 0;
    announce(context);
    this_thread.described = NULL;
    return this_thread.described_count;
}

void observer_follow_allocations(bool is_on)
{
    atomic_store_explicit(&follows_allocations, is_on, memory_order_relaxed);
}

struct allocating_operator observer_allocating_operator(void)
{
    return this_thread.allocating;
}

bool observer_defer_step(void)
{
    struct thread *self = &this_thread;
    /* A step that is still deferred shows that the annotation is the program's, around many. */
    if (self->has_deferred_step)
        sidetrace_step_inferred(OPTIMIZER_STEP_SOURCE);
    self->has_deferred_step = self->open_optimizer_steps > 0;
    return self->has_deferred_step;
}
