/* Copies of what Python's code objects say, found by their addresses, in bounded memory.
 *
 * Another code object may come to have the same address. So a copy is compared with the object's
 * header, and from time to time it is read again in full. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "stacks/layout.h"

struct code {
    struct text function;
    struct text file;
    struct text name; /* those two, with a newline between them */
    struct text line_table;
    uint64_t name_hash;
    int64_t first_line;
    int64_t length;
    int64_t first_traceable;
    uintptr_t bytecode_copies;
    bool is_generator;
    bool is_function;

    /* The callers'; at first 0. */
    sidetrace_name interned_name;
    struct found_line {
        int32_t index;
        int32_t line;
    } found_lines[8];

    uint64_t header_hash;
    bool has_replaced; /* another object, at the same address */
    int64_t first_read_ns;
    int64_t read_ns;     /* in full */
    int64_t compared_ns; /* with the header */
    struct buffer texts;
};

/* A zeroed one is empty. */
struct code_cache {
    ARRAY(struct code *) codes; /* also those that newer ones have replaced */
    struct map positions;       /* from an address to a position plus one */
    size_t size;
};

/* What the caller knows of the object, compared with the one that was there last time. */
enum code_hint { CODE_IS_SAME, CODE_MAY_DIFFER, CODE_IS_SUSPECT };

/* NULL if no code object is there, or it is freed while it is read. The copy lasts until
 * code_cache_trim. */
struct code *code_cache_get(struct code_cache *cache, const struct python_layout *layout,
                            uintptr_t address, enum code_hint hint, int64_t now_ns);
/* Empties it if it is full. */
void code_cache_trim(struct code_cache *cache);
void code_cache_free(struct code_cache *cache);
