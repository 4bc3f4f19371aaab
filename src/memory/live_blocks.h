/* Follows the blocks of PyTorch's allocators. Any thread may call these. */
#pragma once

#include "base/buffer.h"
#include "memory/block_table.h"

/* Whether the flight recorder wants them followed between captures too. */
void live_blocks_keep(bool is_wanted);
bool live_blocks_are_kept(void);
/* From now on the table lies in these zeroed pages, which are never unmapped. */
void live_blocks_move_to(struct block_table *home);
void live_blocks_note_step(int64_t index);

/* Does nothing if they are followed already. False without memory. */
bool live_blocks_start(void);
void live_blocks_stop(void);

/* What holds after a change. */
struct block_change {
    int64_t bytes;
    struct device_memory device;
    bool begins_step; /* it is the step's first allocation on its device */
    bool is_lost;     /* there was no memory to note the block with, and the rest is not set */
};

/* These are false if blocks are not followed. `block` needs no step. */
bool live_blocks_add(uint64_t address, struct block block, struct block_change *change);
/* A block from before counts with `bytes`; if that is 0, the result is false. */
bool live_blocks_remove(uint64_t address, unsigned device, int64_t bytes,
                        struct block_change *change);
bool live_blocks_note_failure(struct block request, struct block_change *change);

enum block_match { BLOCK_UNKNOWN, BLOCK_OF_OTHER_EPOCH, BLOCK_UNCHANGED, BLOCK_CHANGED };
enum block_match live_blocks_set_kind(uint64_t address, enum memory_kind kind, uint32_t epoch);
/* A negative figure stays as it is. */
void live_blocks_describe_device(unsigned device, int64_t allocated, int64_t limit);

/* False unless they are kept and followed, like the next. */
bool live_blocks_read_devices(struct device_memory devices[MEMORY_DEVICES], int64_t *failed_ns);
/* As holders_describe. */
bool live_blocks_describe(struct buffer *json, bool is_of_failure);
