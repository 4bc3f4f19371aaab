/* The live blocks of PyTorch's allocators, as they lie in memory. In the flight recorder's ring
 * another process reads them after this one has died, so there are no pointers. */
#pragma once

#include "model/memory.h"
#include "sidetrace_private.h"

#define BLOCK_TABLE_MAGIC UINT64_C(0x736b636f6c626576)
enum { MAX_BLOCKS = 1 << 18, MAX_HOLDERS = 512 };
/* The CPU, and then each GPU. */
enum { MEMORY_DEVICES = 1 + 128 };

/* Who made a block. It has no padding, so its bytes can be hashed. */
struct block_owner {
    sidetrace_name place;
    sidetrace_name library_place;
    sidetrace_name module;
    sidetrace_name operator_name;
    uint16_t device;
    uint8_t phase;
    uint8_t kind;
};

struct block {
    int64_t bytes; /* 0 while it is vacant */
    int64_t step;  /* by the count of boundaries; while it is vacant, the next such plus one */
    struct block_owner owner;
    uint32_t epoch; /* of the recorder */
};

/* The blocks of one owner. */
struct holder {
    struct block_owner owner;
    int64_t bytes;
    int64_t blocks;
    int64_t steps; /* in which some of them were made */
    int64_t first_step;
    int64_t last_step;
    int64_t oldest_bytes; /* of those from the first and the last of these steps */
    int64_t newest_bytes;
};

/* A device's total at the start of a step. */
struct step_total {
    int64_t step;
    int64_t bytes;
};

struct device_memory {
    int64_t allocated;
    int64_t unlisted; /* the part of that in blocks for which the table had no room */
    int64_t limit;    /* of a GPU, or 0 */
    /* The first is from a tenth to a fifth of the job ago, and the second will take its place. */
    struct step_total older[2];
    struct step_total latest;
};

/* Who held what at one moment. */
struct memory_account {
    int64_t step;
    struct device_memory devices[MEMORY_DEVICES];
    struct block request; /* the one that failed, or else the newest */
    uint32_t count;
    struct holder holders[MAX_HOLDERS]; /* the largest */
};

struct block_table {
    uint64_t magic; /* while blocks are followed */
    int64_t step;
    struct device_memory devices[MEMORY_DEVICES];
    struct block newest;
    int64_t failed_ns; /* on the monotonic clock; 0 if no request has failed */
    struct memory_account at_failure;
    uint32_t used; /* the blocks after these have never been used */
    struct block blocks[MAX_BLOCKS];
};
