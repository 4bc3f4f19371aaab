#include "record/pool.h"

#include <sys/mman.h>

#include "base/wipe_on_fork.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* older kernels refuse it, which is harmless */
#endif

enum {
    SMALLEST_CHUNK = 1024,
    LARGEST_CHUNK = 16 * KIB,
    DRAINS_PER_POOL = 16,
};

static _Atomic uint32_t last_epoch;

static size_t slot_bytes(const struct pool *pool)
{
    return (size_t)pool->chunk_count * pool->chunk_slots * sizeof(struct slot);
}

static size_t chunk_size_for(int64_t size)
{
    return (size_t)MAX(MIN(size / 128, LARGEST_CHUNK), SMALLEST_CHUNK) / sizeof(struct slot) *
           sizeof(struct slot);
}

size_t pool_mapped_size(int64_t size)
{
    size_t header_size =
        sizeof(struct pool) + (size_t)size / chunk_size_for(size) * sizeof(struct chunk);
    return header_size + LARGEST_PAGE - header_size % LARGEST_PAGE + (size_t)size;
}

void pool_renew(struct pool *pool)
{
    pool->warmup_epoch = atomic_fetch_add(&last_epoch, 2) + 1;
    pool->collect_epoch = pool->warmup_epoch + 1;
    pool->dryness = POOL_NOT_DRY;
}

struct pool *pool_init(void *memory, int64_t size, struct eventcount *on_dry)
{
    struct pool *pool = memory;
    pool_renew(pool);
    pool->chunk_slots = (uint32_t)(chunk_size_for(size) / sizeof(struct slot));
    pool->chunk_count = (uint32_t)((size_t)size / chunk_size_for(size));
    pool->mapped_size = pool_mapped_size(size);
    pool->slots = (struct slot *)((char *)pool + pool->mapped_size - size);
    pool->on_dry = on_dry;
    pool->references = 1;
    return pool;
}

struct pool *pool_create(int64_t size, struct eventcount *on_dry)
{
    size_t mapped_size = pool_mapped_size(size);
    void *memory = mmap(NULL, mapped_size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    /* A fork must not make the parent copy these pages. A child that ran no fork handler finds a
     * pool of no chunks. And a huge page would take long to clear. */
    madvise(memory, mapped_size, MADV_WIPEONFORK);
    madvise(memory, mapped_size, MADV_NOHUGEPAGE);
    return pool_init(memory, size, on_dry);
}

void pool_destroy(struct pool *pool)
{
    munmap(pool, pool->mapped_size);
}

void pool_prefault(struct pool *pool)
{
    madvise(pool->slots, MIN(slot_bytes(pool), MIB), MADV_POPULATE_WRITE);
}

void pool_trim(struct pool *pool)
{
    madvise(pool->slots, slot_bytes(pool), MADV_DONTNEED);
}

static uint64_t next_top(uint64_t top, uint32_t index_plus_one)
{
    return ((top >> 32) + 1) << 32 | index_plus_one;
}

/* Both return an index, which is past the chunks if too few are left. */
static uint32_t take_unused(struct pool *pool, uint32_t count)
{
    uint32_t first = atomic_load_explicit(&pool->first_unused, memory_order_relaxed);
    while (first + count <= pool->chunk_count)
        if (atomic_compare_exchange_weak_explicit(&pool->first_unused, &first, first + count,
                                                  memory_order_relaxed, memory_order_relaxed))
            return first;
    return pool->chunk_count;
}

static uint32_t pop_free(struct pool *pool)
{
    uint64_t top =
        atomic_load_explicit(&pool->free_top, memory_order_acquire); /* pairs with push_free */
    while ((uint32_t)top != 0) {
        struct chunk *chunk = &pool->chunks[(uint32_t)top - 1];
        uint32_t below = atomic_load_explicit(&chunk->next_free, memory_order_relaxed);
        if (atomic_compare_exchange_weak_explicit(&pool->free_top, &top, next_top(top, below),
                                                  memory_order_acquire, memory_order_acquire))
            return (uint32_t)top - 1;
    }
    return take_unused(pool, 1);
}

char *pool_lend(struct pool *pool, size_t *size)
{
    if (pool->lent_chunks == 0) {
        pool->lent_first = take_unused(pool, pool->chunk_count / 4);
        pool->lent_chunks = pool->lent_first < pool->chunk_count ? pool->chunk_count / 4 : 0;
    }
    *size = slot_bytes(pool) / pool->chunk_count * pool->lent_chunks;
    return *size > 0 ? (char *)(pool->slots + (size_t)pool->lent_first * pool->chunk_slots) : NULL;
}

void pool_run_dry(struct pool *pool, bool is_warmup)
{
    enum pool_dryness not_dry = POOL_NOT_DRY;
    if (atomic_compare_exchange_strong(&pool->dryness, &not_dry,
                                       is_warmup ? POOL_DRY_IN_WARMUP : POOL_DRY_IN_COLLECT) &&
        pool->on_dry)
        eventcount_notify(pool->on_dry);
}

static void push_free(struct pool *pool, struct chunk *chunk)
{
    uint32_t index_plus_one = (uint32_t)(chunk - pool->chunks) + 1;
    uint64_t top = atomic_load_explicit(&pool->free_top, memory_order_relaxed);
    do
        atomic_store_explicit(&chunk->next_free, (uint32_t)top, memory_order_relaxed);
    while (!atomic_compare_exchange_weak_explicit(&pool->free_top, &top,
                                                  next_top(top, index_plus_one),
                                                  memory_order_release, memory_order_relaxed));
}

void pool_give_back(struct pool *pool, struct chunk *chunk)
{
    atomic_store_explicit(&chunk->published, 0, memory_order_relaxed);
    atomic_store_explicit(&chunk->sealed, false, memory_order_relaxed);
    push_free(pool, chunk);
}

struct chunk *pool_take(struct pool *pool, struct chunk *full, const struct thread_identity *thread,
                        bool is_warmup)
{
    if (atomic_load(&pool->dryness) != POOL_NOT_DRY && !thread->is_sink)
        return NULL;
    uint32_t index = pop_free(pool);
    if (index >= pool->chunk_count) {
        pool_run_dry(pool, is_warmup);
        return NULL;
    }
    struct chunk *chunk = &pool->chunks[index];
    chunk_seal(full);
    atomic_store_explicit(&chunk->published, 0, memory_order_relaxed);
    atomic_store_explicit(&chunk->sealed, false, memory_order_relaxed);
    chunk->is_warmup = is_warmup;
    chunk->thread = *thread;
    chunk->slots = pool->slots + (size_t)index * pool->chunk_slots;
    chunk->drained = chunk->seen_published = 0;
    chunk->seen_sealed = false;
    uint32_t takes = atomic_fetch_add_explicit(&pool->takes, 1, memory_order_release) + 1;
    chunk->take = takes;
    chunk->next = atomic_load_explicit(&pool->taken, memory_order_relaxed);
    /* The release pairs with the exchange in adopt_taken. */
    while (!atomic_compare_exchange_weak_explicit(&pool->taken, &chunk->next, chunk,
                                                  memory_order_release, memory_order_relaxed))
        continue;
    if (takes % MAX(pool->chunk_count / DRAINS_PER_POOL, 1) == 0)
        eventcount_notify(&pool->drain_wakeup);
    return chunk;
}

static void adopt_taken(struct pool *pool)
{
    struct chunk **tail = &pool->draining;
    while (*tail)
        tail = &(*tail)->next;
    struct chunk *newest = atomic_exchange_explicit(&pool->taken, NULL, memory_order_acquire);
    while (newest) {
        struct chunk *older = newest->next;
        newest->next = *tail;
        *tail = newest;
        newest = older;
    }
}

/* A thread seals one chunk before it takes the next. So if the list, fixed here, has the next one,
 * then the one before is seen to its end. */
static void look_at_chunks(struct pool *pool, bool of_sinks)
{
    adopt_taken(pool);
    for (struct chunk *chunk = pool->draining; chunk; chunk = chunk->next) {
        if (chunk->thread.is_sink != of_sinks)
            continue;
        chunk->seen_sealed = atomic_load_explicit(&chunk->sealed, memory_order_acquire);
        chunk->seen_published = atomic_load_explicit(&chunk->published, memory_order_acquire);
    }
}

static void visit_chunks(struct pool *pool, bool of_sinks, pool_visitor *visit, void *context)
{
    for (struct chunk **link = &pool->draining; *link;) {
        struct chunk *chunk = *link;
        bool is_chosen = chunk->thread.is_sink == of_sinks;
        if (is_chosen && chunk->seen_published > chunk->drained && !chunk->is_warmup)
            visit(context, &chunk->thread, chunk->slots + chunk->drained,
                  chunk->seen_published - chunk->drained);
        if (is_chosen)
            chunk->drained = chunk->seen_published;
        if (is_chosen && chunk->seen_sealed) {
            *link = chunk->next;
            push_free(pool, chunk);
        } else {
            link = &chunk->next;
        }
    }
}

void pool_drain(struct pool *pool, pool_visitor *visit, void *context)
{
    look_at_chunks(pool, true);
    look_at_chunks(pool, false);
    visit_chunks(pool, false, visit, context);
    visit_chunks(pool, true, visit, context);
}
