#include "memory/live_blocks.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/map.h"
#include "base/wipe_on_fork.h"
#include "memory/holders.h"
#include "runtime/hooks.h"

/* In a position: the rest is the size of a block for which the table had no room. */
#define UNLISTED (UINT64_C(1) << 63)
/* So many blocks are copied at a time, which an allocation may have to wait for. */
enum { COPIED_AT_ONCE = 1024 };
enum { TRIES_BEFORE_SLEEPING = 2000 };

/* All zero in the child of a fork, which has no ring and may have lost the lock's holder. */
struct live_blocks {
    /* Guards the rest and the table; no lock is taken under it. `give` releases to `take`. */
    _Atomic bool is_taken;
    struct block_table *table;           /* NULL unless blocks are followed */
    struct block_table *home;            /* or NULL */
    struct map positions;                /* from an address to a position plus one */
    int64_t vacant;                      /* the first such block plus one, or 0 */
    int64_t noted_steps[MEMORY_DEVICES]; /* of each device's last allocation, plus one */
};

static struct wiped page;
/* Relaxed: they order nothing. */
static _Atomic bool is_kept;
static _Atomic int64_t step;

__attribute__((constructor(101))) static void set_up(void)
{
    wipe_on_fork(&page);
}

static struct live_blocks *take(void)
{
    struct live_blocks *live = wiped_place(&page);
    /* A mutex would cost each allocation twice as much, and the holder is nearly always done. */
    for (unsigned tries = 0; atomic_exchange_explicit(&live->is_taken, true, memory_order_acquire);)
        if (++tries > TRIES_BEFORE_SLEEPING)
            nanosleep(&(struct timespec){.tv_nsec = MICROSECOND}, NULL);
    return live;
}

static void give(struct live_blocks *const *live)
{
    atomic_store_explicit(&(*live)->is_taken, false, memory_order_release);
}

#define TAKE(live) __attribute__((cleanup(give))) struct live_blocks *const live = take()

void live_blocks_keep(bool is_wanted)
{
    atomic_store_explicit(&is_kept, is_wanted, memory_order_relaxed);
}

bool live_blocks_are_kept(void)
{
    return atomic_load_explicit(&is_kept, memory_order_relaxed);
}

void live_blocks_note_step(int64_t index)
{
    atomic_store_explicit(&step, index, memory_order_relaxed);
}

void live_blocks_move_to(struct block_table *home)
{
    TAKE(live);
    live->home = home;
    if (!live->table || live->table == home)
        return;
    memcpy(home, live->table, offsetof(struct block_table, blocks[live->table->used]));
    munmap(live->table, sizeof *home);
    live->table = home;
}

bool live_blocks_start(void)
{
    TAKE(live);
    if (live->table)
        return true;
    struct block_table *table = live->home
                                    ? live->home
                                    : mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (table == MAP_FAILED)
        return false;
    table->step = atomic_load_explicit(&step, memory_order_relaxed);
    table->magic = BLOCK_TABLE_MAGIC;
    live->table = table;
    return true;
}

void live_blocks_stop(void)
{
    TAKE(live);
    if (live->table && live->table == live->home)
        memset(live->table, 0, offsetof(struct block_table, blocks));
    else if (live->table)
        munmap(live->table, sizeof *live->table);
    map_free(&live->positions);
    memset(live->noted_steps, 0, sizeof live->noted_steps);
    live->table = NULL;
    live->vacant = 0;
}

/* Gives the size, or 0 if the block is not known. */
static int64_t take_out(struct live_blocks *live, uint64_t address, unsigned device)
{
    uint64_t position = map_get(&live->positions, address);
    if (position == 0)
        return 0;
    map_remove(&live->positions, address);
    if (position & UNLISTED) {
        live->table->devices[device].unlisted -= (int64_t)(position - UNLISTED);
        return (int64_t)(position - UNLISTED);
    }
    struct block *block = &live->table->blocks[position - 1];
    int64_t bytes = block->bytes;
    *block = (struct block){.step = live->vacant};
    live->vacant = (int64_t)position;
    return bytes;
}

static void note_total(struct device_memory *device, int64_t now)
{
    enum { LEAST_STEPS = 4 };
    device->latest = (struct step_total){now, device->allocated};
    if (now - device->older[1].step < MAX(now / 10, LEAST_STEPS))
        return;
    device->older[0] = device->older[1];
    device->older[1] = device->latest;
}

bool live_blocks_add(uint64_t address, struct block block, struct block_change *change)
{
    TAKE(live);
    struct block_table *table = live->table;
    if (!table)
        return false;
    struct device_memory *device = &table->devices[block.owner.device];
    device->allocated -= take_out(live, address, block.owner.device); /* its free was not seen */
    uint64_t position = live->vacant != 0          ? (uint64_t)live->vacant
                        : table->used < MAX_BLOCKS ? table->used + 1
                                                   : UNLISTED + (uint64_t)block.bytes;
    change->is_lost = !map_put(&live->positions, address, position);
    if (change->is_lost)
        return true;
    table->step = block.step = atomic_load_explicit(&step, memory_order_relaxed);
    if (position & UNLISTED) {
        device->unlisted += block.bytes;
    } else {
        live->vacant = live->vacant != 0 ? table->blocks[position - 1].step : 0;
        table->blocks[position - 1] = block;
        table->used = MAX(table->used, (uint32_t)position);
    }
    table->newest = block;
    int64_t *noted = &live->noted_steps[block.owner.device];
    if (*noted != block.step + 1)
        note_total(device, block.step);
    device->allocated += block.bytes;
    *change = (struct block_change){block.bytes, *device, .begins_step = *noted != block.step + 1};
    *noted = block.step + 1;
    return true;
}

bool live_blocks_remove(uint64_t address, unsigned device, int64_t bytes,
                        struct block_change *change)
{
    TAKE(live);
    if (!live->table)
        return false;
    int64_t known = take_out(live, address, device);
    bytes = known != 0 ? known : bytes;
    live->table->devices[device].allocated -= bytes;
    *change = (struct block_change){-bytes, live->table->devices[device], .begins_step = false};
    return bytes != 0;
}

bool live_blocks_note_failure(struct block request, struct block_change *change)
{
    TAKE(live);
    struct block_table *table = live->table;
    if (!table)
        return false;
    *change = (struct block_change){request.bytes, table->devices[request.owner.device],
                                    .begins_step = true};
    /* Now, since the exception will free much of it. */
    if (live_blocks_are_kept() && holders_count(&table->at_failure, table)) {
        table->at_failure.request = request;
        table->failed_ns = monotonic_ns();
    }
    return true;
}

enum block_match live_blocks_set_kind(uint64_t address, enum memory_kind kind, uint32_t epoch)
{
    TAKE(live);
    uint64_t position = map_get(&live->positions, address);
    if (position == 0 || (position & UNLISTED))
        return position == 0 ? BLOCK_UNKNOWN : BLOCK_UNCHANGED;
    struct block *block = &live->table->blocks[position - 1];
    bool differs = block->owner.kind != kind;
    block->owner.kind = (uint8_t)kind;
    return block->epoch != epoch ? BLOCK_OF_OTHER_EPOCH : differs ? BLOCK_CHANGED : BLOCK_UNCHANGED;
}

void live_blocks_describe_device(unsigned device, int64_t allocated, int64_t limit)
{
    TAKE(live);
    if (live->table && allocated >= 0)
        live->table->devices[device].allocated = allocated;
    if (live->table && limit >= 0)
        live->table->devices[device].limit = limit;
}

bool live_blocks_read_devices(struct device_memory devices[MEMORY_DEVICES], int64_t *failed_ns)
{
    TAKE(live);
    if (!live->table || !live_blocks_are_kept())
        return false;
    memcpy(devices, live->table->devices, sizeof live->table->devices);
    *failed_ns = live->table->failed_ns;
    return true;
}

/* The first piece brings all that is before the blocks. */
static bool copy_piece(struct block_table *copy, size_t first)
{
    TAKE(live);
    if (!live->table || !live_blocks_are_kept())
        return false;
    if (first == 0)
        memcpy(copy, live->table, offsetof(struct block_table, blocks));
    memcpy(copy->blocks + first, live->table->blocks + first,
           MIN(copy->used - first, COPIED_AT_ONCE) * sizeof *copy->blocks);
    return true;
}

bool live_blocks_describe(struct buffer *json, bool is_of_failure)
{
    struct block_table *copy = live_blocks_are_kept() ? calloc(1, sizeof *copy) : NULL;
    bool is_whole = copy && copy_piece(copy, 0);
    for (size_t first = COPIED_AT_ONCE; is_whole && first < copy->used; first += COPIED_AT_ONCE)
        is_whole = copy_piece(copy, first);
    is_whole = is_whole && holders_describe(json, copy, is_of_failure);
    free(copy);
    return is_whole;
}

static void forget_parent(void)
{
    memset(wiped_place(&page), 0, sizeof(struct live_blocks));
    live_blocks_keep(false);
}

ON_FORK(FORK_LIVE_BLOCKS, forget_parent)
