#include "ring/ring_copy.h"

#include <stdlib.h>

static struct appender *appender_of(struct ring_copy *copy, const struct thread_identity *thread)
{
    uint64_t known = map_get(&copy->positions, thread->serial);
    if (known != 0)
        return &copy->appenders.items[known - 1];
    struct appender *added = ARRAY_PUSH(&copy->appenders);
    if (!added || !map_put(&copy->positions, thread->serial, copy->appenders.count))
        return NULL;
    *added = (struct appender){.pool = copy->pool, .thread = *thread};
    return added;
}

void ring_copy_add(struct ring_copy *copy, const struct thread_identity *thread,
                   const struct slot *slots, size_t count)
{
    struct appender *appender = appender_of(copy, thread);
    copy->has_lost |= !appender;
    for (const struct slot *head = slots; appender && appender->pool && head < slots + count;
         head += 1 + head->following)
        if (!appender_add_slots(appender, head))
            appender->pool = NULL; /* after a hole, ends would meet the wrong begins */
    copy->has_lost |= appender && !appender->pool;
}

void ring_copy_end(struct ring_copy *copy)
{
    for (size_t at = 0; at < copy->appenders.count; at++)
        appender_seal(&copy->appenders.items[at]);
    free(copy->appenders.items);
    map_free(&copy->positions);
}
