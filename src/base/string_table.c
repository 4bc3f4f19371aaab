#include "base/string_table.h"

#include <stdlib.h>

/* Its bytes follow it. */
struct string_entry {
    struct text text;
    uint64_t scope;
    int64_t value;
};

/* If the string is absent, `key` is left at the one to add it under. */
static inline struct string_entry *find(const struct string_table *table, uint64_t scope,
                                        struct text text, uint64_t *key)
{
    *key = hash_text(text) ^ scope * UINT64_C(0xff51afd7ed558ccd);
    if (table->entries.count == 0)
        return NULL;
    for (uint64_t position; (position = map_get(&table->positions, *key)) != 0; ++*key) {
        struct string_entry *known = table->entries.items[position - 1];
        if (known->scope == scope && known->text.length == text.length &&
            (text.length == 0 || memcmp(known->text.bytes, text.bytes, text.length) == 0))
            return known;
    }
    return NULL;
}

static struct string_entry *add(struct string_table *table, uint64_t scope, struct text text,
                                uint64_t key)
{
    struct string_entry *entry = malloc(sizeof *entry + text.length);
    struct string_entry **place = entry ? ARRAY_PUSH(&table->entries) : NULL;
    if (!place) {
        free(entry);
        return NULL;
    }
    *place = entry;
    *entry = (struct string_entry){.text = {(char *)(entry + 1), text.length}, .scope = scope};
    if (text.length > 0)
        memcpy(entry + 1, text.bytes, text.length);
    table->size += text.length;
    return map_put(&table->positions, key, table->entries.count) ? entry : NULL;
}

static struct string_entry *find_or_add(struct string_table *table, uint64_t scope,
                                        struct text text)
{
    uint64_t key;
    struct string_entry *known = find(table, scope, text, &key);
    return known ? known : add(table, scope, text, key);
}

const struct text *string_table_intern(struct string_table *table, struct text text)
{
    static const struct text empty = {"", 0};
    if (text.length == 0)
        return &empty;
    struct string_entry *entry = find_or_add(table, 0, text);
    return entry ? &entry->text : NULL;
}

int64_t *string_table_value(struct string_table *table, uint64_t scope, struct text text)
{
    struct string_entry *entry = find_or_add(table, scope, text);
    return entry ? &entry->value : NULL;
}

int64_t *string_table_find(const struct string_table *table, uint64_t scope, struct text text)
{
    uint64_t key;
    struct string_entry *entry = find(table, scope, text, &key);
    return entry ? &entry->value : NULL;
}

int64_t *string_table_cached_value(struct string_table *table, uint64_t scope, struct text text)
{
    int64_t *known = string_table_find(table, scope, text);
    if (known)
        return known;
    if (string_table_is_full(table))
        string_table_free(table);
    return string_table_value(table, scope, text);
}

void string_table_free(struct string_table *table)
{
    for (size_t at = 0; at < table->entries.count; at++)
        free(table->entries.items[at]);
    free((void *)table->entries.items);
    map_free(&table->positions);
    *table = (struct string_table){0};
}
