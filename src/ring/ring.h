/* The flight recorder's memory: a pool whose chunks are kept until room is needed.
 *
 * Threads record straight into it, and it lies with the names in a memory file. So whoever holds
 * that file can read every published record after the process has died.
 *
 * The caller serialises all that is not recording. */
#pragma once

#include <limits.h>

#include "base/buffer.h"
#include "base/error.h"
#include "memory/block_table.h"
#include "model/trace.h"
#include "record/clock.h"
#include "record/names.h"
#include "record/pool.h"
#include "ring/open_spans.h"

/* From here up its chunks are as large as any pool's, so any record fits. */
#define RING_MIN_SIZE (2 * MIB)
#define RING_MAGIC_PREFIX "sidetrace ring "
#define RING_MAGIC RING_MAGIC_PREFIX "3 " SIDETRACE_VERSION
#define RING_NAMES_OFFSET (2 * MIB)
#define RING_BLOCKS_OFFSET (RING_NAMES_OFFSET + NAMES_SIZE)
#define RING_POOL_OFFSET (RING_BLOCKS_OFFSET + 11 * MIB)
enum { RING_GAPS = 64, RING_CLOCK_PAIRS = 4096, RING_EVICTED_STACKS = 256 };

/* A time in which events may have gone unrecorded. */
struct ring_gap {
    uint64_t from_ticks;
    uint64_t until_ticks;
};

struct ring_header {
    char magic[32];
    size_t header_size;
    int64_t size; /* of the pool */
    sidetrace_name clipped_key;
    /* Plain facts. */
    _Atomic bool needs_saving; /* if the process dies */
    _Atomic bool is_off;       /* so the newest past is missing */

    /* For the snapshot of a dead process. */
    struct trace_info info;
    _Atomic int64_t step; /* its number a moment ago, for when no boundary is left in the ring */
    char output[PATH_MAX];
    uint64_t output_hash; /* against a path that the process has written over */

    uint64_t began_ticks;
    uint64_t lost_ticks;     /* of the newest record that is gone, or 0 */
    int64_t lost_sink_ns;    /* the same for what sinks delivered, on the monotonic clock */
    uint64_t workers_ticks;  /* when workers, which are not in the ring, last ran; or 0 */
    uint64_t open_gap_ticks; /* when a gap began that has not ended, or 0 */
    uint64_t gap_count;
    struct ring_gap gaps[RING_GAPS];
    uint64_t pair_count;
    int64_t dropped[RING_CLOCK_PAIRS]; /* the pool's count at each pair */
    struct clock_pair pairs[RING_CLOCK_PAIRS];
    struct open_spans evicted_stacks[RING_EVICTED_STACKS]; /* before each thread's oldest record */
};

struct ring {
    struct ring_header *header;
    uint32_t *names;
    struct block_table *blocks;
    struct pool *pool;
    const struct slot *slots; /* the pool's own pointers hold only in the process that made it */
    /* As ring_make_room last saw them, so that it looks again only when the ring may be too full.
     */
    uint32_t takes_at_look;
    size_t held_at_look;
};

/* Returns the descriptor, or -ENOENT for a ring in plain memory. On an error `fault` is set. A ring
 * is never unmapped. */
int ring_create(struct ring *ring, int64_t size, struct eventcount *on_dry, struct error *error);
/* Points into a mapping of the whole file. */
void ring_place(struct ring *ring, char *memory, int64_t size);

struct held_chunk {
    struct chunk *chunk;
    const struct slot *first;
    const struct slot *end;
    uint32_t age;
    bool is_sealed;
};

typedef ARRAY(struct held_chunk) chunk_list;

/* Oldest first, and of each thread all up to some record. False without memory. */
bool ring_list(const struct ring *ring, chunk_list *list);
/* Of its chunks, which are touched as they are first used. */
int64_t ring_resident_bytes(const struct ring *ring);
/* The number of the step that began last. */
int64_t ring_last_step(const struct ring *ring);
/* Keeps about a quarter of it free, at the cost of the threads that hold most. */
void ring_make_room(struct ring *ring);
void ring_add_gap(struct ring *ring, struct ring_gap gap);
/* Call it about once a second. */
void ring_note_clocks(struct ring *ring);
/* NULL if none of that thread's records is gone. */
const struct open_spans *ring_evicted_stack(const struct ring *ring, uint32_t serial);

/* The record after this one; `end` if that would be past it, as in memory that a crash damaged. */
static inline const struct slot *next_record(const struct slot *head, const struct slot *end)
{
    return head + MIN(1 + (ptrdiff_t)head->following, end - head);
}

/* When a sink's event began on the monotonic clock, or 0 for any other record. */
static inline int64_t sink_record_ns(const struct slot *head)
{
    _Static_assert((int)TIMED_START_NS == (int)WORK_START_NS &&
                       (int)TIMED_COUNTER_NS == (int)WORK_START_NS,
                   "all begin with their start");
    return head->kind == RECORD_TIMED || head->kind == RECORD_WORK ||
                   head->kind == RECORD_TIMED_COUNTER
               ? (int64_t)slot_first_arg(head)[WORK_START_NS].value
               : 0;
}
