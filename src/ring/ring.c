#include "ring/ring.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "record/names.h"

#define RING_MAGIC "sidetrace ring " SIDETRACE_VERSION
#define NAMES_OFFSET (2 * MIB)
#define POOL_OFFSET (NAMES_OFFSET + NAMES_SIZE)
_Static_assert(sizeof(struct ring_header) <= NAMES_OFFSET, "the header comes first");

static void place(struct ring *ring, char *memory)
{
    ring->header = (struct ring_header *)memory;
    ring->names = (uint32_t *)(memory + NAMES_OFFSET);
    ring->pool = (struct pool *)(memory + POOL_OFFSET);
    ring->slots = (const struct slot *)(memory + ring->header->slots_offset);
}

/* -1 where there can be none: growing it past RLIMIT_FSIZE would raise SIGXFSZ. */
static int make_file(size_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size)
        return -1;
    int fd = memfd_create("sidetrace-flight", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, (off_t)size) == 0)
        return fd;
    close(fd);
    return -1;
}

int ring_create(struct ring *ring, int64_t size, struct eventcount *on_dry, struct error *error)
{
    size_t mapped_size = POOL_OFFSET + pool_mapped_size(size);
    int fd = make_file(mapped_size);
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
    struct pool *pool = pool_init(memory + POOL_OFFSET, size, on_dry);
    COPY_STRING(header->magic, RING_MAGIC);
    header->header_size = sizeof *header;
    header->slots_offset = (size_t)((char *)pool->slots - memory);
    header->clipped_key = sidetrace_intern("clipped");
    header->began_ticks = clock_ticks();
    place(ring, memory);
    names_mirror_to(ring->names);
    ring_note_clocks(ring);
    return fd < 0 ? -ENOENT : fd;
}

int ring_adopt(struct ring *ring, int fd)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || file.st_size < POOL_OFFSET + RING_MIN_SIZE)
        return -EBADMSG;
    size_t size = (size_t)file.st_size;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return -errno;
    place(ring, memory);
    const struct ring_header *header = ring->header;
    size_t slots = (size_t)ring->pool->chunk_count * ring->pool->chunk_slots;
    if (strncmp(header->magic, RING_MAGIC, sizeof header->magic) != 0 ||
        header->header_size != sizeof *header ||
        header->slots_offset + slots * sizeof(struct slot) > size)
        return -EPROTO;
    names_read_from(ring->names);
    return 0;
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
