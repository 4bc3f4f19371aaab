/* Appends records to a pool, one chunk at a time. One thread uses an appender at a time. */
#pragma once

#include "record/pool.h"
#include "sidetrace.h"

/* Only ends may use a chunk's last slots. So the record that finds the pool empty is a new event,
 * which is counted as dropped, and the spans around it still get their ends. */
#define SLOTS_KEPT_FOR_ENDS 8

struct appender {
    struct slot *slots; /* the chunk's */
    uint32_t used;
    uint32_t capacity; /* 0 without a chunk */
    struct chunk *chunk;
    struct pool *pool;
    bool is_warmup;
    struct thread_identity thread;
};

struct record_draft {
    enum record_kind kind;
    unsigned activity;
    struct text name;
    sidetrace_name interned_name;       /* in its place, if not 0 */
    const struct sidetrace_arg *fields; /* of the kind; they go before the arguments */
    size_t field_count;
    const struct sidetrace_arg *args;
    size_t arg_count;
};

static inline struct sidetrace_arg record_field(int64_t value)
{
    return (struct sidetrace_arg){.type = SIDETRACE_ARG_INT, .value.integer = value};
}

/* Leaves the current chunk and continues in this pool as a new thread. */
void appender_attach(struct appender *appender, struct pool *pool, bool is_warmup);
/* Hands the current chunk to the drain. */
void appender_seal(struct appender *appender);
bool appender_next_chunk(struct appender *appender);
void appender_count_drop(struct appender *appender);

/* Stamps the record with `ticks`, or with the present if that is 0. False if it was dropped. */
bool appender_add(struct appender *appender, const struct record_draft *draft, uint64_t ticks);

/* Adds an event that is already in slots. False if it was dropped. */
bool appender_add_slots(struct appender *appender, const struct slot *head);

static inline bool appender_has_room(const struct appender *appender, size_t slots)
{
    return appender->used + slots <= appender->capacity;
}

static inline bool appender_reserve(struct appender *appender, size_t slots)
{
    return !UNLIKELY(!appender_has_room(appender, slots)) || appender_next_chunk(appender);
}

static inline struct slot *appender_next(const struct appender *appender)
{
    return appender->slots + appender->used;
}

static inline void appender_publish(struct appender *appender, size_t slots)
{
    appender->used += (uint32_t)slots;
    /* Pairs with the acquire in pool_drain. */
    atomic_store_explicit(&appender->chunk->published, appender->used, memory_order_release);
}
