/* The layout of a journal. docs/formats.md describes it; numbers are little-endian. */
#pragma once

#include <zlib.h>

#include "record/record.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "structures are written as they lie in memory");

#define JOURNAL_MAGIC "\x89sidetrace\r\n"
#define JOURNAL_VERSION 2
#define JOURNAL_MAX_BLOCK (40 * MIB) /* one record may define the whole table of names */

struct journal_header {
    char magic[sizeof JOURNAL_MAGIC - 1];
    uint32_t version;
};

enum block_type { BLOCK_INFO = 1, BLOCK_CHECKPOINT, BLOCK_RECORDS, BLOCK_CHILD };

/* In a block's type: a reader that does not know the type skips the block. */
#define BLOCK_OPTIONAL (UINT32_C(1) << 31)

/* Blocks of this type in a row hold one XSpace. All but the last have this length. */
#define BLOCK_XSPACE (BLOCK_OPTIONAL | 0x100)
#define XSPACE_BLOCK_SIZE (256 * KIB)

struct block_header {
    uint32_t type;
    uint32_t length;
    uint32_t payload_crc;
    uint32_t header_crc; /* so that a damaged length is not taken for a cut */
};

/* Begins each round of draining, and follows the last. */
struct checkpoint {
    uint64_t ticks;
    int64_t monotonic_ns;
    int64_t unix_ns;
    uint64_t opened_ticks; /* 0 until the window opens */
    uint64_t closed_ticks; /* 0 until it closes */
    int64_t dropped;
};

/* A record begins with its change of ticks, shifted left to make room for its kind. Kinds from
 * RECORD_ESCAPE up put that value there, and follow it with their number. */
#define RECORD_KIND_BITS 3
enum { RECORD_ESCAPE = (1 << RECORD_KIND_BITS) - 1 };
_Static_assert((int)RECORD_STEP >= RECORD_ESCAPE, "the encoder looks for steps after the escape");

/* How a string is written. The last is followed by one value for each definition so far. */
enum { TEXT_INLINE, TEXT_DEFINITION, TEXT_FIRST_REFERENCE };

static inline uint32_t journal_crc(const void *bytes, size_t length)
{
    return (uint32_t)crc32(0, bytes, (uInt)length);
}

static inline uint32_t block_header_crc(const struct block_header *header)
{
    return journal_crc(header, offsetof(struct block_header, header_crc));
}

static inline uint64_t zigzag(uint64_t value)
{
    return value << 1 ^ -(value >> 63);
}

static inline uint64_t unzigzag(uint64_t value)
{
    return value >> 1 ^ -(value & 1);
}
