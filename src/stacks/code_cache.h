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

    /* The callers'; at first 0. */
    sidetrace_name interned_name;
    int64_t last_index;
    int64_t last_line;

    uint64_t header_hash;
    bool has_replaced; /* another object, at the same address */
    int64_t first_read_ns;
    int64_t read_ns;
    struct buffer texts;
};

/* A zeroed one is empty. */
struct code_cache {
    ARRAY(struct code *) codes; /* also those that newer ones have replaced */
    struct map positions;       /* from an address to a position plus one */
    size_t size;
};

/* NULL if no code object is there. `is_same` says that the caller knows it to be the object that
 * was there last time. The copy lasts until code_cache_trim. */
struct code *code_cache_get(struct code_cache *cache, const struct python_layout *layout,
                            uintptr_t address, bool is_same, int64_t now_ns);
/* Empties it if it is full. */
void code_cache_trim(struct code_cache *cache);
void code_cache_free(struct code_cache *cache);
