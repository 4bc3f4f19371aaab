/* Chooses the chunks that the ring gives up, and keeps what their loss would hide. */
#include <stdlib.h>

#include "base/map.h"
#include "ring/ring.h"
#include "runtime/thread.h"

/* Threads that have exited count as one owner, or many short ones could crowd out the living. */
enum { EXITED = 0 };
/* Of a full ring, samples keep an eighth. */
enum { SAMPLES_DIVISOR = 8 };
/* Room is made for this part of the ring at a time, since each look sorts all its chunks. */
enum { BATCH_DIVISOR = 128 };

struct shares {
    struct map positions; /* from a living thread's tid to its place in `counts` */
    ARRAY(size_t) counts; /* of sealed chunks */
};

static size_t *share_of(const struct shares *shares, const struct held_chunk *held)
{
    return &shares->counts.items[map_get(&shares->positions, (uint64_t)held->chunk->thread.tid)];
}

static bool count_shares(struct shares *shares, const chunk_list *list)
{
    if (!ARRAY_PUSH(&shares->counts))
        return false;
    for (const struct held_chunk *held = list->items; held < list->items + list->count; held++) {
        uint64_t tid = (uint64_t)held->chunk->thread.tid;
        if (map_get(&shares->positions, tid) == EXITED && thread_is_alive((int)tid) &&
            !(map_put(&shares->positions, tid, shares->counts.count) &&
              ARRAY_PUSH(&shares->counts)))
            return false;
    }
    for (size_t at = 0; at < list->count; at++)
        *share_of(shares, &list->items[at]) += list->items[at].is_sealed;
    return true;
}

/* The most that each owner may keep, if that many chunks are to be freed. */
static size_t fair_share(const struct shares *shares, size_t wanted, size_t held)
{
    size_t low = 0;
    for (size_t high = held; low < high;) {
        size_t middle = (low + high + 1) / 2;
        size_t freed = 0;
        for (size_t at = 0; at < shares->counts.count; at++)
            freed += MAX(shares->counts.items[at], middle) - middle;
        if (freed >= wanted)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

struct evicted_stacks {
    struct ring_header *header;
    const struct open_spans *in_use;
};

/* A new one takes the place of the one that has gone longest without a change. */
static struct open_spans *evicted_stack_of(void *context, uint32_t serial)
{
    const struct evicted_stacks *evicted_stacks = context;
    struct open_spans *stalest = NULL;
    for (size_t at = 0; at < RING_EVICTED_STACKS; at++) {
        struct open_spans *evicted = &evicted_stacks->header->evicted_stacks[at];
        if (evicted->serial == serial)
            return evicted;
        if (evicted != evicted_stacks->in_use &&
            (!stalest ||
             (stalest->serial != 0 && (evicted->serial == 0 || evicted->ticks < stalest->ticks))))
            stalest = evicted;
    }
    if (stalest)
        *stalest = (struct open_spans){.serial = serial};
    return stalest;
}

static void evict(struct ring *ring, const struct held_chunk *held)
{
    struct ring_header *header = ring->header;
    struct evicted_stacks evicted_stacks = {header, NULL};
    struct open_spans *evicted =
        held->chunk->thread.is_sink ? NULL
                                    : evicted_stack_of(&evicted_stacks, held->chunk->thread.serial);
    evicted_stacks.in_use = evicted;
    for (const struct slot *head = held->first; head < held->end;
         head = next_record(head, held->end)) {
        if (evicted)
            open_spans_pass(evicted, head, evicted_stack_of, &evicted_stacks);
        else
            header->lost_sink_ns = MAX(header->lost_sink_ns, sink_record_ns(head));
    }
    if (evicted)
        header->lost_ticks = MAX(header->lost_ticks, evicted->ticks);
    pool_give_back(ring->pool, held->chunk);
}

static bool holds_samples(const struct held_chunk *held)
{
    return held->is_sealed && held->first < held->end && held->first->kind == RECORD_SAMPLE;
}

/* Samples never stop coming, and must not take the room of a job's rare events. */
static void evict_samples(struct ring *ring, chunk_list *list, size_t most_held)
{
    size_t held = 0;
    for (size_t at = 0; at < list->count; at++)
        held += holds_samples(&list->items[at]);
    size_t excess = held - MIN(held, most_held / SAMPLES_DIVISOR);
    excess = MIN(excess, list->count - MIN(list->count, most_held));
    size_t kept = 0;
    for (size_t at = 0; at < list->count; at++) {
        if (excess > 0 && holds_samples(&list->items[at])) {
            pool_give_back(ring->pool, list->items[at].chunk);
            excess--;
        } else {
            list->items[kept++] = list->items[at];
        }
    }
    list->count = kept;
}

void ring_make_room(struct ring *ring)
{
    size_t usable = ring->pool->chunk_count - ring->pool->lent_chunks;
    size_t most_held = usable - ring->pool->chunk_count / 4;
    uint32_t takes = atomic_load(&ring->pool->takes);
    size_t held_at_most = ring->held_at_look + (takes - ring->takes_at_look);
    if (held_at_most <= most_held + ring->pool->chunk_count / BATCH_DIVISOR &&
        atomic_load(&ring->pool->dryness) == POOL_NOT_DRY)
        return;
    chunk_list list = {0};
    struct shares shares = {0};
    bool is_listed = ring_list(ring, &list);
    if (is_listed)
        evict_samples(ring, &list, most_held);
    ring->takes_at_look = takes;
    ring->held_at_look = is_listed ? list.count : usable;
    if (is_listed && list.count > most_held && count_shares(&shares, &list)) {
        /* Each keeps one, even if idle threads' open chunks leave no room for that. */
        size_t share = fair_share(&shares, list.count - most_held, list.count);
        share = MAX(share, 1);
        for (const struct held_chunk *held = list.items; held < list.items + list.count; held++) {
            size_t *count = share_of(&shares, held);
            if (held->is_sealed && *count > share) {
                evict(ring, held);
                --*count;
                ring->held_at_look--;
            }
        }
    }
    free(list.items);
    free(shares.counts.items);
    map_free(&shares.positions);
}
