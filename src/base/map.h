/* A hash table from 64-bit keys to values other than 0. A zeroed map is empty. */
#pragma once

#include "base/util.h"

struct map_entry {
    uint64_t key;
    uint64_t value;
};

struct map {
    struct map_entry *entries;
    size_t count;
    size_t capacity; /* a power of two */
};

/* False without memory. */
bool map_put(struct map *map, uint64_t key, uint64_t value);
void map_remove(struct map *map, uint64_t key);
void map_free(struct map *map);

static inline size_t map_home_of(const struct map *map, uint64_t key)
{
    return (size_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - __builtin_ctzll(map->capacity)));
}

/* The key's entry, or the free one where it would go. The map must have a capacity. */
static inline struct map_entry *map_find(const struct map *map, uint64_t key)
{
    size_t at = map_home_of(map, key);
    while (map->entries[at].value != 0 && map->entries[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->entries[at];
}

/* 0 if the key is absent. */
static inline uint64_t map_get(const struct map *map, uint64_t key)
{
    return map->count > 0 ? map_find(map, key)->value : 0;
}
