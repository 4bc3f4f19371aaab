#include "record/recorder.h"

#include <pthread.h>

#include "base/wipe_on_fork.h"
#include "record/clock.h"
#include "record/names.h"

uint64_t sidetrace_private_mask;

/* 0 while closed. Stored with release after open_pool; trace points acquire it. */
static struct wiped epoch_page;
#define OPEN_EPOCH ((_Atomic uint32_t *)wiped_place(&epoch_page))
static _Atomic(struct pool *) open_pool;

/* A thread may be descheduled in the middle of a record for any length of time, so it holds a
 * reference to its pool until it joins another or exits. `attaching` covers the moment between
 * reading open_pool and taking that reference. All three are sequentially consistent: if
 * recorder_retire sees no thread attaching, then none can still find a closed pool. */
static _Atomic uint32_t attaching;
static struct pool *retired_pools;

struct recording_thread {
    struct appender appender;
    uint32_t epoch;
    uint32_t quick_epoch; /* the same, unless each event must pass the pool's gate */
    bool is_busy;         /* against a signal handler that records in the middle of a record */
    uint64_t spans_begun;
};

static _Thread_local struct recording_thread this_thread;
static pthread_key_t exit_key;
static bool has_exit_key;

static const sidetrace_span no_span;
#define NO_EPOCH UINT32_MAX

/* Stored before the mask that leads to it; sequentially consistent. */
static void (*_Atomic idle_hook)(void);
static uint64_t idle_mask; /* serialised as the switches are */

static void detach(void *thread)
{
    struct recording_thread *self = thread;
    struct pool *pool = self->appender.pool;
    self->epoch = self->quick_epoch = 0;
    self->appender.pool = NULL;
    self->appender.thread.serial = 0;
    appender_seal(&self->appender);
    if (pool)
        atomic_fetch_sub(&pool->references, 1);
}

__attribute__((constructor(101))) static void set_up(void)
{
    wipe_on_fork(&epoch_page); /* such a child has no ring to write to */
    has_exit_key = pthread_key_create(&exit_key, detach) == 0;
}

static struct pool *reference_open_pool(void)
{
    atomic_fetch_add(&attaching, 1);
    struct pool *pool = atomic_load(&open_pool);
    if (pool)
        atomic_fetch_add(&pool->references, 1);
    atomic_fetch_sub(&attaching, 1);
    return pool;
}

__attribute__((noinline)) static bool attach(struct recording_thread *self, uint32_t epoch)
{
    KEEP_ERRNO();
    detach(self);
    struct pool *pool = reference_open_pool();
    if (!pool)
        return false;
    if (epoch != pool->warmup_epoch && epoch != pool->collect_epoch) {
        atomic_fetch_sub(&pool->references, 1); /* that capture ended meanwhile */
        return false;
    }
    appender_attach(&self->appender, pool, epoch == pool->warmup_epoch);
    self->epoch = epoch;
    self->quick_epoch = pool->gate ? NO_EPOCH : epoch;
    self->spans_begun = 0;
    if (has_exit_key)
        pthread_setspecific(exit_key, self);
    return true;
}

static inline void leave(struct recording_thread *self)
{
    atomic_signal_fence(memory_order_seq_cst);
    self->is_busy = false;
}

__attribute__((noinline)) static void count_nested_drop(void)
{
    struct pool *pool = reference_open_pool();
    if (!pool)
        return;
    if (atomic_load(OPEN_EPOCH) == pool->collect_epoch)
        atomic_fetch_add_explicit(&pool->dropped, 1, memory_order_relaxed);
    atomic_fetch_sub(&pool->references, 1);
}

static inline struct recording_thread *own_thread(void)
{
    struct recording_thread *self = &this_thread;
    __asm__("" : "+r"(self)); /* or the compiler looks up the thread's storage at every use */
    return self;
}

/* The calling thread, ready to append in this epoch until leave(); or NULL. */
static inline struct recording_thread *enter(uint32_t epoch, bool is_event)
{
    struct recording_thread *self = own_thread();
    if (UNLIKELY(epoch == 0))
        return NULL;
    if (UNLIKELY(self->is_busy)) {
        if (is_event)
            count_nested_drop();
        return NULL;
    }
    self->is_busy = true;
    atomic_signal_fence(memory_order_seq_cst);
    if (UNLIKELY(self->epoch != epoch) && !attach(self, epoch)) {
        leave(self);
        return NULL;
    }
    return self;
}

/* As enter() and appender_reserve(), but it gives up where they would make a call, so that its
 * caller saves no registers. A thread whose epoch is 0 has no room. */
static inline bool enter_quickly(struct recording_thread *self, uint32_t epoch, size_t slots)
{
    if (UNLIKELY(self->is_busy))
        return false;
    self->is_busy = true;
    atomic_signal_fence(memory_order_seq_cst);
    if (UNLIKELY(self->quick_epoch != epoch || !appender_has_room(&self->appender, slots) ||
                 !clock_is_quick())) {
        leave(self);
        return false;
    }
    return true;
}

static inline uint32_t current_epoch(void)
{
    return atomic_load_explicit(OPEN_EPOCH, memory_order_acquire);
}

/* As enter(), for an event of that activity, whose bit the caller has seen in the mask. */
static struct recording_thread *enter_for_event(uint64_t activity)
{
    void (*hook)(void) = current_epoch() == 0 ? atomic_load(&idle_hook) : NULL;
    if (UNLIKELY(hook)) {
        hook(); /* it may open a window */
        if (!sidetrace_is_recording(activity))
            return NULL;
    }
    struct recording_thread *self = enter(current_epoch(), true);
    const _Atomic uint64_t *gate = self ? self->appender.pool->gate : NULL;
    if (!gate || (atomic_load_explicit(gate, memory_order_relaxed) & activity))
        return self;
    leave(self);
    return NULL;
}

static inline sidetrace_span next_span(struct recording_thread *self)
{
    return (sidetrace_span){self->spans_begun++, self->appender.thread.serial, self->epoch};
}

sidetrace_span recorder_add(const struct record_draft *draft, uint64_t ticks)
{
    struct recording_thread *self = record_is_event(draft->kind, draft->activity)
                                        ? enter_for_event(UINT64_C(1) << draft->activity)
                                        : enter(current_epoch(), false);
    if (!self)
        return no_span;
    bool began = appender_add(&self->appender, draft, ticks) && draft->kind == RECORD_BEGIN;
    sidetrace_span span = began ? next_span(self) : no_span;
    leave(self);
    return span;
}

enum { SLOTS_AHEAD = 16 };

/* The fast path's records have only interned texts, so each argument is one slot. */
static inline sidetrace_span put_named(struct recording_thread *self, enum record_kind kind,
                                       uint64_t activity, sidetrace_name name,
                                       const struct sidetrace_private_arg *args, size_t count)
{
    struct slot *head = appender_next(&self->appender);
    claim_for_writing(head + SLOTS_AHEAD); /* the drain has read the chunk */
    *head = (struct slot){clock_ticks(), name, kind, __builtin_ctzll(activity), (uint16_t)count};
    for (size_t at = 0; at < count; at++)
        head[1 + at] = (struct slot){args[at].value, args[at].key, (uint8_t)args[at].type, 0, 0};
    appender_publish(&self->appender, 1 + count);
    sidetrace_span span = kind == RECORD_BEGIN ? next_span(self) : no_span;
    leave(self);
    return span;
}

__attribute__((noinline)) static sidetrace_span
add_named_slowly(enum record_kind kind, uint64_t activity, sidetrace_name name,
                 const struct sidetrace_private_arg *args, size_t count)
{
    struct recording_thread *self = enter_for_event(activity);
    if (!self)
        return no_span;
    if (name != 0 && appender_reserve(&self->appender, 1 + count + SLOTS_KEPT_FOR_ENDS))
        return put_named(self, kind, activity, name, args, count);
    appender_count_drop(&self->appender);
    leave(self);
    return no_span;
}

__attribute__((always_inline)) static inline sidetrace_span
add_named_on(struct recording_thread *self, enum record_kind kind, uint64_t activity,
             sidetrace_name name, const struct sidetrace_private_arg *args, size_t count)
{
    if (UNLIKELY(name == 0 ||
                 !enter_quickly(self, current_epoch(), 1 + count + SLOTS_KEPT_FOR_ENDS)))
        return add_named_slowly(kind, activity, name, args, count);
    return put_named(self, kind, activity, name, args, count);
}

__attribute__((always_inline)) static inline sidetrace_span
add_named(enum record_kind kind, uint64_t activity, sidetrace_name name,
          const struct sidetrace_private_arg *args, size_t count)
{
    return UNLIKELY(!sidetrace_is_recording(activity))
               ? no_span
               : add_named_on(own_thread(), kind, activity, name, args, count);
}

sidetrace_span(sidetrace_begin)(sidetrace_name name)
{
    return add_named(RECORD_BEGIN, SIDETRACE_USER_ANNOTATION, name, NULL, 0);
}

sidetrace_span sidetrace_private_begin_call(sidetrace_name name)
{
    return add_named(RECORD_BEGIN, SIDETRACE_PYTHON_FUNCTION, name, NULL, 0);
}

struct sidetrace_private_thread *sidetrace_private_this_thread(void)
{
    return (struct sidetrace_private_thread *)&this_thread;
}

sidetrace_span sidetrace_private_begin_on(struct sidetrace_private_thread *thread,
                                          sidetrace_name name,
                                          const struct sidetrace_private_arg *args, size_t count)
{
    return UNLIKELY(!sidetrace_is_recording(SIDETRACE_CPU_OP))
               ? no_span
               : add_named_on((struct recording_thread *)thread, RECORD_BEGIN, SIDETRACE_CPU_OP,
                              name, args, count);
}

void recorder_add_named(enum record_kind kind, uint64_t activity, sidetrace_name name,
                        const struct sidetrace_private_arg *args, size_t count)
{
    add_named(kind, activity, name, args, count);
}

sidetrace_span sidetrace_private_begin_operator(uint64_t activity, sidetrace_name name,
                                                const struct sidetrace_private_arg *args,
                                                size_t count)
{
    return add_named(RECORD_BEGIN, activity, name, args, count);
}

uint32_t sidetrace_private_epoch(void)
{
    return current_epoch();
}

void sidetrace_instant(sidetrace_name name)
{
    add_named(RECORD_INSTANT, SIDETRACE_USER_ANNOTATION, name, NULL, 0);
}

void sidetrace_counter(sidetrace_name name, double value)
{
    if (!sidetrace_is_recording(SIDETRACE_USER_ANNOTATION))
        return;
    struct sidetrace_private_arg series = {.key = sidetrace_intern("value"),
                                           .type = SIDETRACE_ARG_DOUBLE};
    memcpy(&series.value, &value, sizeof value);
    add_named(RECORD_COUNTER, SIDETRACE_USER_ANNOTATION, series.key != 0 ? name : 0, &series, 1);
}

static void end_other(struct recording_thread *self, sidetrace_span span, uint64_t ticks)
{
    struct sidetrace_arg fields[END_OTHER_FIELDS] = {
        [END_OTHER_THREAD] = record_field(span.private_thread),
        [END_OTHER_INDEX] = record_field((int64_t)span.private_index),
    };
    struct record_draft draft = {.kind = RECORD_END_OTHER,
                                 .name = TEXT(""),
                                 .fields = fields,
                                 .field_count = COUNT_OF(fields)};
    appender_add(&self->appender, &draft, ticks);
}

/* False unless a plain end can name the span. */
static inline bool is_own(const struct recording_thread *self, sidetrace_span span)
{
    return span.private_thread == self->appender.thread.serial &&
           self->spans_begun - span.private_index <= UINT32_MAX;
}

static inline void put_end(struct recording_thread *self, sidetrace_span span, uint64_t ticks)
{
    uint32_t begins_ago = (uint32_t)(self->spans_begun - span.private_index);
    *appender_next(&self->appender) =
        (struct slot){.value = ticks, .id = begins_ago, .kind = RECORD_END};
    appender_publish(&self->appender, 1);
}

__attribute__((noinline)) static void end_slowly(sidetrace_span span)
{
    struct recording_thread *self = enter(span.private_epoch, false);
    if (!self)
        return;
    uint64_t ticks = clock_ticks();
    if (!is_own(self, span))
        end_other(self, span, ticks);
    else if (appender_reserve(&self->appender, 1))
        put_end(self, span, ticks);
    leave(self);
}

static inline void end_on(struct recording_thread *self, sidetrace_span span)
{
    if (UNLIKELY(!is_own(self, span) || !enter_quickly(self, span.private_epoch, 1))) {
        end_slowly(span);
        return;
    }
    put_end(self, span, clock_ticks());
    leave(self);
}

/* The mask has no say in these two: a span that was begun gets its true end. */
void(sidetrace_end)(sidetrace_span span)
{
    if (!UNLIKELY(span.private_epoch != current_epoch()))
        end_on(own_thread(), span);
}

void sidetrace_private_end_on(struct sidetrace_private_thread *thread, sidetrace_span span)
{
    if (!UNLIKELY(span.private_epoch != current_epoch() || span.private_epoch == 0))
        end_on((struct recording_thread *)thread, span);
}

bool recorder_is_current(sidetrace_span span)
{
    return span.private_epoch == current_epoch();
}

uint64_t recorder_pack(sidetrace_span span)
{
    return span.private_index <= UINT32_MAX
               ? (uint64_t)span.private_thread << 32 | span.private_index
               : 0;
}

void recorder_end_packed(uint64_t packed)
{
    /* The epoch can be left out: a thread has a new serial in each, and the journal's reader
     * ignores an end whose serial it never meets. */
    if (packed > UINT32_MAX)
        sidetrace_end(
            ((sidetrace_span){(uint32_t)packed, (uint32_t)(packed >> 32), current_epoch()}));
}

static sidetrace_span add_text(enum record_kind kind, uint64_t activity, struct text name,
                               const struct sidetrace_arg *args, size_t count)
{
    if (!sidetrace_is_recording(activity))
        return no_span;
    struct record_draft draft = {.kind = kind,
                                 .activity = (unsigned)__builtin_ctzll(activity),
                                 .name = name,
                                 .args = args,
                                 .arg_count = count};
    return recorder_add(&draft, 0);
}

sidetrace_span sidetrace_begin_text(uint64_t activity, const char *name, size_t length,
                                    const struct sidetrace_arg *args, size_t count)
{
    return add_text(RECORD_BEGIN, activity, (struct text){name, length}, args, count);
}

void sidetrace_instant_text(uint64_t activity, const char *name, size_t length,
                            const struct sidetrace_arg *args, size_t count)
{
    add_text(RECORD_INSTANT, activity, (struct text){name, length}, args, count);
}

void sidetrace_counter_text(uint64_t activity, const char *name, size_t length,
                            const struct sidetrace_arg *args, size_t count)
{
    add_text(RECORD_COUNTER, activity, (struct text){name, length}, args, count);
}

void recorder_set_mask(uint64_t activities)
{
    __atomic_store_n(&sidetrace_private_mask, activities,
                     __ATOMIC_RELEASE); /* pairs with sidetrace_is_recording */
}

bool recorder_is_collecting(uint32_t collect_epoch)
{
    return atomic_load(OPEN_EPOCH) == collect_epoch;
}

uint64_t recorder_activities(uint32_t collect_epoch)
{
    uint64_t activities = __atomic_load_n(&sidetrace_private_mask, __ATOMIC_SEQ_CST);
    return recorder_is_collecting(collect_epoch) ? activities : 0;
}

void recorder_open(struct pool *pool, bool is_warmup)
{
    atomic_store(&open_pool, pool);
    atomic_store(OPEN_EPOCH, is_warmup ? pool->warmup_epoch : pool->collect_epoch);
}

void recorder_close(void)
{
    recorder_set_mask(idle_mask);
    atomic_store(OPEN_EPOCH, 0);
    atomic_store(&open_pool, NULL);
}

void recorder_set_idle_hook(uint64_t activities, void (*hook)(void))
{
    atomic_store(&idle_hook, hook);
    idle_mask = activities;
    if (atomic_load(OPEN_EPOCH) == 0)
        recorder_set_mask(activities);
}

void recorder_retire(struct pool *pool)
{
    pool_trim(pool);
    atomic_fetch_sub(&pool->references, 1);
    pool->next_retired = retired_pools;
    retired_pools = pool;
    if (atomic_load(&attaching) != 0)
        return;
    for (struct pool **link = &retired_pools; (pool = *link);) {
        if (atomic_load(&pool->references) == 0) {
            *link = pool->next_retired;
            pool_destroy(pool);
        } else {
            link = &pool->next_retired;
        }
    }
}

void recorder_forget_parent(void)
{
    recorder_close();
    recorder_set_idle_hook(0, NULL);
    atomic_store(&attaching, 0);
    retired_pools = NULL;
    names_mirror_to(NULL);
    this_thread = (struct recording_thread){0};
}
