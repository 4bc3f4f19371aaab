/* Keeps one copy of each string, and finds it by its bytes. A zeroed table is empty. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"

struct string_entry;

struct string_table {
    ARRAY(struct string_entry *) entries;
    struct map positions; /* from a hash, or the next free key after it, to a position plus one */
    size_t size;          /* of all the strings */
};

/* The copy, which lasts as long as the table, so that equal strings have equal addresses; or NULL
 * without memory. */
const struct text *string_table_intern(struct string_table *table, struct text text);
/* The caller's number for a string, at first 0; or NULL without memory. It lasts as long as the
 * table. One string has a number of its own in each scope. */
int64_t *string_table_value(struct string_table *table, uint64_t scope, struct text text);
/* The same, but NULL for a string that the table lacks. */
int64_t *string_table_find(const struct string_table *table, uint64_t scope, struct text text);
void string_table_free(struct string_table *table);

/* Limits for a caller whose memory must not grow with its input. */
enum { STRING_TABLE_MAX_COUNT = 1 << 16, STRING_TABLE_MAX_SIZE = 16 * MIB };

static inline bool string_table_is_full(const struct string_table *table)
{
    return table->entries.count >= STRING_TABLE_MAX_COUNT || table->size >= STRING_TABLE_MAX_SIZE;
}

/* As string_table_value, but a full table forgets all its strings before it takes a new one. */
int64_t *string_table_cached_value(struct string_table *table, uint64_t scope, struct text text);
