#include "ring/ring.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"

_Static_assert(sizeof(struct ring_header) <= RING_NAMES_OFFSET, "the header comes first");
_Static_assert(sizeof(struct block_table) <= RING_POOL_OFFSET - RING_BLOCKS_OFFSET, "they fit");

void ring_place(struct ring *ring, char *memory, int64_t size)
{
    ring->header = (struct ring_header *)memory;
    ring->names = (uint32_t *)(memory + RING_NAMES_OFFSET);
    ring->blocks = (struct block_table *)(memory + RING_BLOCKS_OFFSET);
    ring->pool = (struct pool *)(memory + RING_POOL_OFFSET);
    ring->slots = (const struct slot *)(memory + RING_POOL_OFFSET + pool_mapped_size(size) - size);
}

int ring_create(struct ring *ring, int64_t size, struct eventcount *on_dry, struct error *error)
{
    size_t mapped_size = RING_POOL_OFFSET + pool_mapped_size(size);
    int fd = memory_file_create("sidetrace-flight", mapped_size);
    char *memory = mmap(NULL, mapped_size, PROT_READ | PROT_WRITE,
                        fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        error_system(error, -errno, "cannot map the flight recorder's ring");
        if (fd >= 0)
            close(fd);
        return error->code;
    }
    madvise(memory, mapped_size, MADV_DONTFORK);
    madvise(memory, mapped_size, MADV_DONTDUMP);
    struct ring_header *header = (struct ring_header *)memory;
    pool_init(memory + RING_POOL_OFFSET, size, on_dry);
    COPY_STRING(header->magic, RING_MAGIC);
    header->header_size = sizeof *header;
    header->size = size;
    header->clipped_key = sidetrace_intern("clipped");
    header->began_ticks = clock_ticks();
    ring_place(ring, memory, size);
    names_mirror_to(ring->names);
    ring_note_clocks(ring);
    return fd < 0 ? -ENOENT : fd;
}

static int oldest_first(const void *left, const void *right)
{
    uint32_t one = ((const struct held_chunk *)left)->age;
    uint32_t other = ((const struct held_chunk *)right)->age;
    return (one < other) - (one > other);
}

bool ring_list(const struct ring *ring, chunk_list *list)
{
    struct pool *pool = ring->pool;
    /* Pairs with pool_take: a thread has filled each chunk before it takes the next. */
    uint32_t takes = atomic_load_explicit(&pool->takes, memory_order_acquire);
    for (size_t index = 0; index < pool->chunk_count; index++) {
        struct chunk *chunk = &pool->chunks[index];
        /* Both pair with the releases of the thread that fills it. */
        bool is_sealed = atomic_load_explicit(&chunk->sealed, memory_order_acquire);
        uint32_t published = atomic_load_explicit(&chunk->published, memory_order_acquire);
        if (published == 0 || (int32_t)(takes - chunk->take) < 0)
            continue;
        struct held_chunk *held = ARRAY_PUSH(list);
        if (!held)
            return false;
        const struct slot *first = ring->slots + index * pool->chunk_slots;
        *held = (struct held_chunk){chunk, first, first + MIN(published, pool->chunk_slots),
                                    takes - chunk->take, is_sealed};
    }
    if (list->count > 0)
        qsort(list->items, list->count, sizeof *list->items, oldest_first);
    return true;
}

int64_t ring_resident_bytes(const struct ring *ring)
{
    struct pool *pool = ring->pool;
    return (int64_t)(MIN(atomic_load(&pool->first_unused), pool->chunk_count) *
                     sizeof(struct slot) * pool->chunk_slots);
}

int64_t ring_last_step(const struct ring *ring)
{
    int64_t step = atomic_load(&ring->header->step);
    uint64_t newest_ticks = 0;
    chunk_list list = {0};
    ring_list(ring, &list);
    for (size_t at = 0; at < list.count; at++) {
        const struct held_chunk *held = &list.items[at];
        for (const struct slot *head = held->first; head < held->end;
             head = next_record(head, held->end)) {
            if (head->kind == RECORD_STEP && head->value >= newest_ticks) {
                newest_ticks = head->value;
                step = (int64_t)slot_first_arg(head)[STEP_BEGUN].value;
            }
        }
    }
    free(list.items);
    return step >= 0 && step < INT64_MAX ? step : 0;
}

void ring_add_gap(struct ring *ring, struct ring_gap gap)
{
    struct ring_header *header = ring->header;
    struct ring_gap *place = &header->gaps[header->gap_count % RING_GAPS];
    if (header->gap_count++ >= RING_GAPS) /* the next oldest grows to cover the one that goes */
        header->gaps[header->gap_count % RING_GAPS].from_ticks = place->from_ticks;
    *place = gap;
}

void ring_note_clocks(struct ring *ring)
{
    struct ring_header *header = ring->header;
    struct clock_pair now = clock_pair_now();
    const struct clock_pair *last = &header->pairs[(header->pair_count - 1) % RING_CLOCK_PAIRS];
    if (header->pair_count > 0 && now.monotonic_ns - last->monotonic_ns < SECOND)
        return;
    header->dropped[header->pair_count % RING_CLOCK_PAIRS] = atomic_load(&ring->pool->dropped);
    header->pairs[header->pair_count++ % RING_CLOCK_PAIRS] = now;
}

const struct open_spans *ring_evicted_stack(const struct ring *ring, uint32_t serial)
{
    for (size_t at = 0; at < RING_EVICTED_STACKS; at++)
        if (ring->header->evicted_stacks[at].serial == serial)
            return &ring->header->evicted_stacks[at];
    return NULL;
}
