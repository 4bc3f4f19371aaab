#include "timeline/launches.h"

#include <sys/mman.h>

enum { TABLE_SIZE = 1 << 18 };

bool launches_add(struct launches *launches, const struct launch *launch)
{
    if (!launches->table)
        launches->table = zeroed_pages(TABLE_SIZE * sizeof *launch);
    if (launches->table)
        launches->table[launch->correlation % TABLE_SIZE] = *launch;
    return launches->table != NULL;
}

struct launch *launches_find(const struct launches *launches, uint64_t correlation)
{
    struct launch *launch = launches->table ? &launches->table[correlation % TABLE_SIZE] : NULL;
    return launch && launch->ticks != 0 && launch->correlation == correlation ? launch : NULL;
}

void launches_free(struct launches *launches)
{
    if (launches->table)
        munmap(launches->table, TABLE_SIZE * sizeof *launches->table);
    launches->table = NULL;
}
