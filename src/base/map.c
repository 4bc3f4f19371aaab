#include "base/map.h"

#include <stdlib.h>

static bool grow(struct map *map)
{
    struct map larger = {.count = map->count, .capacity = MAX(2 * map->capacity, 16)};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t at = 0; at < map->capacity; at++)
        if (map->entries[at].value != 0)
            *map_find(&larger, map->entries[at].key) = map->entries[at];
    free(map->entries);
    *map = larger;
    return true;
}

bool map_put(struct map *map, uint64_t key, uint64_t value)
{
    if (2 * map->count >= map->capacity && !grow(map))
        return false;
    struct map_entry *entry = map_find(map, key);
    map->count += entry->value == 0;
    *entry = (struct map_entry){key, value};
    return true;
}

void map_remove(struct map *map, uint64_t key)
{
    if (map_get(map, key) == 0)
        return;
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(map_find(map, key) - map->entries);
    /* Entries that probed past the hole move back into it, so that searches need no tombstones. */
    for (size_t at = (hole + 1) & mask; map->entries[at].value != 0; at = (at + 1) & mask) {
        if (((at - map_home_of(map, map->entries[at].key)) & mask) >= ((at - hole) & mask)) {
            map->entries[hole] = map->entries[at];
            hole = at;
        }
    }
    map->entries[hole].value = 0;
    map->count--;
}

void map_free(struct map *map)
{
    free(map->entries);
    *map = (struct map){0};
}
