/* One capture's memory: a fixed set of chunks that threads fill and one thread drains. No locks. */
#pragma once

#include "base/eventcount.h"
#include "record/record.h"

#define POOL_MIN_SIZE (4 * KIB)
#define POOL_MAX_SIZE (64 * GIB)

struct thread_identity {
    uint32_t serial; /* unlike the tid, never reused */
    uint32_t epoch;
    int32_t tid;
    char name[16];
    bool is_sink; /* it reports what happened earlier; see pool_take and pool_drain */
};

struct chunk {
    /* Written by the filling thread with release; pool_drain acquires them. */
    _Alignas(64) _Atomic uint32_t published;
    _Atomic bool sealed;
    /* Set before pool_take lists the chunk. */
    bool is_warmup;
    uint32_t take; /* its number among all that were taken */
    struct thread_identity thread;
    struct slot *slots;
    struct chunk *next;
    /* The drain's own. */
    uint32_t drained;
    uint32_t seen_published;
    bool seen_sealed;
    _Atomic uint32_t next_free;
};

enum pool_dryness { POOL_NOT_DRY, POOL_DRY_IN_WARMUP, POOL_DRY_IN_COLLECT };

struct pool {
    /* These tell this capture's spans from its warm-up's and from others'. They order nothing. */
    _Atomic uint32_t warmup_epoch;
    _Atomic uint32_t collect_epoch;

    /* Fixed at creation. */
    uint32_t chunk_slots;
    uint32_t chunk_count;
    struct slot *slots;
    size_t mapped_size;
    struct eventcount *on_dry; /* notified when the pool runs dry */
    /* If not NULL, another process switches activities here. It orders nothing. */
    const _Atomic uint64_t *gate;

    struct eventcount drain_wakeup;
    /* Plain facts that order nothing else. */
    _Atomic enum pool_dryness dryness;
    _Atomic int64_t dropped;
    _Atomic uint32_t first_unused;

    _Atomic uint32_t takes; /* pool_take releases it, and ring_list acquires it */
    uint32_t lent_first;    /* set by the first pool_lend */
    uint32_t lent_chunks;

    _Atomic uint64_t free_top;     /* a count of changes, against ABA, above an index plus one */
    _Atomic(struct chunk *) taken; /* newest first, not yet seen by the drain */
    struct chunk *draining;        /* the drain's own, oldest first */

    _Atomic uint32_t references; /* see recorder.c */
    struct pool *next_retired;
    struct chunk chunks[];
};

/* Maps the memory without touching it. NULL if it cannot be had. */
struct pool *pool_create(int64_t size, struct eventcount *on_dry);
void pool_destroy(struct pool *pool);
/* The same in the caller's zeroed pages, of pool_mapped_size bytes. */
struct pool *pool_init(void *memory, int64_t size, struct eventcount *on_dry);
size_t pool_mapped_size(int64_t size);
/* For a pool that is opened again: what was begun in it before can no longer be ended. */
void pool_renew(struct pool *pool);
/* Frees a sealed chunk of a pool that is not drained. */
void pool_give_back(struct pool *pool, struct chunk *chunk);
/* Touches the first chunks, so that the job's threads do not take those page faults. */
void pool_prefault(struct pool *pool);
/* Gives the chunks' pages back to the system. A thread that is still writing does no harm. */
void pool_trim(struct pool *pool);

/* Sets a quarter of the memory apart, in one piece and for good, and gives the same each time.
 * NULL if that much is not left. */
char *pool_lend(struct pool *pool, size_t *size);
/* Ends the capture as if the chunks had run out. */
void pool_run_dry(struct pool *pool, bool is_warmup);

/* Seals `full`, if given, and returns the thread's next chunk. Once the pool has run dry it seals
 * nothing and gives NULL from then on, so that a trace has no holes; a sink still gets what is
 * free. */
struct chunk *pool_take(struct pool *pool, struct chunk *full, const struct thread_identity *thread,
                        bool is_warmup);

static inline void chunk_seal(struct chunk *chunk)
{
    if (chunk) /* the release pairs with the acquire in pool_drain */
        atomic_store_explicit(&chunk->sealed, true, memory_order_release);
}

typedef void pool_visitor(void *context, const struct thread_identity *thread,
                          const struct slot *slots, size_t count);
/* Visits all that was published since the last call, in each thread's order, but for the warm-up.
 * A sink's record comes after all that any thread had published before it.
 */
void pool_drain(struct pool *pool, pool_visitor *visit, void *context);
