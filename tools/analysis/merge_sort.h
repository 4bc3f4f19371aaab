/* A stable sort for what comes in a few runs that are each nearly in order, as a trace's spans do.
 * qsort makes no use of that. It is inlined, so that comparing and copying need no calls. */
#pragma once

#include <stdlib.h>

#include "base/buffer.h"

typedef bool sort_order(const void *one, const void *other, const void *context);

/* `room` is for as many items. */
__attribute__((always_inline)) static inline void merge_sort_in(void *room, void *items,
                                                                size_t count, size_t size,
                                                                sort_order *comes_before,
                                                                const void *context)
{
    /* After each pair come the merges that it completes, while their items are still in the cache.
     */
    for (size_t done = 2; done < count + 2; done += 2) {
        bool is_last = done >= count;
        for (size_t half = 1; half < count && (is_last || (done & (2 * half - 1)) == 0);
             half *= 2) {
            size_t first = (done - 1) & -(2 * half);
            if (first + half >= count)
                continue;
            char *left = (char *)items + first * size;
            const char *right = left + half * size;
            const char *end = (char *)items + MIN(done, count) * size;
            if (!comes_before(right, right - size, context))
                continue;
            while (!comes_before(right, left, context))
                left += size;
            const char *moved = room;
            const char *moved_end = mempcpy(room, left, (size_t)(right - left));
            for (; moved < moved_end; left += size) {
                if (right < end && comes_before(right, moved, context)) {
                    memcpy(left, right, size);
                    right += size;
                } else {
                    memcpy(left, moved, size);
                    moved += size;
                }
            }
        }
    }
}

/* False without memory. */
__attribute__((always_inline)) static inline bool
merge_sort(void *items, size_t count, size_t size, sort_order *comes_before, const void *context)
{
    if (count < 2)
        return true;
    void *room = array_resize(NULL, count, size);
    if (!room)
        return false;
    merge_sort_in(room, items, count, size, comes_before, context);
    free(room);
    return true;
}
