#include "timeline/clock_map.h"

#include <stdlib.h>

/* Far beyond real values, and small enough that no sum of times overflows. */
#define MAX_UPTIME_NS (INT64_C(1) << 59)
#define MAX_UNIX_NS (INT64_C(1) << 62)

int clock_map_add(struct clock_map *clock_map, const struct checkpoint *checkpoint)
{
    if ((uint64_t)checkpoint->monotonic_ns > MAX_UPTIME_NS ||
        (uint64_t)checkpoint->unix_ns > MAX_UNIX_NS || checkpoint->dropped < 0)
        return -EBADMSG;
    if (clock_map->opened_ticks == 0) {
        clock_map->unix_offset_ns = checkpoint->unix_ns - checkpoint->monotonic_ns;
        clock_map->opened_ticks = checkpoint->opened_ticks;
    }
    clock_map->closed_ticks =
        checkpoint->closed_ticks != 0 ? checkpoint->closed_ticks : checkpoint->ticks;
    if (clock_map->points.count > 0) {
        const struct clock_map_point *last = &clock_map->points.items[clock_map->points.count - 1];
        if (checkpoint->ticks <= last->ticks || checkpoint->monotonic_ns <= last->monotonic_ns)
            return 0;
    }
    struct clock_map_point *point = ARRAY_PUSH(&clock_map->points);
    if (!point)
        return -ENOMEM;
    *point = (struct clock_map_point){checkpoint->ticks, checkpoint->monotonic_ns};
    return 0;
}

static void choose_line(struct clock_map *clock_map, uint64_t ticks)
{
    const struct clock_map_point *points = clock_map->points.items;
    clock_map->ns_per_tick = 1;
    if (clock_map->points.count == 0)
        return;
    size_t low = 0;
    size_t high = clock_map->points.count - 1;
    /* Outside the checkpoints, the slope of the whole journal is the best known. */
    bool is_inside = ticks >= points[low].ticks && ticks < points[high].ticks;
    while (is_inside && high - low > 1) {
        size_t middle = (low + high) / 2;
        *(points[middle].ticks <= ticks ? &low : &high) = middle;
    }
    uint64_t length = points[high].ticks - points[low].ticks;
    clock_map->origin = points[ticks < points[high].ticks ? low : high];
    clock_map->length = is_inside && length <= INT64_MAX ? length : 0;
    if (length > 0)
        clock_map->ns_per_tick =
            (double)(points[high].monotonic_ns - points[low].monotonic_ns) / (double)length;
}

int64_t clock_map_from_monotonic(const struct clock_map *clock_map, int64_t monotonic)
{
    return clock_map->unix_offset_ns + MAX(MIN(monotonic, MAX_UPTIME_NS), 0);
}

int64_t clock_map_unix_ns_on_new_line(struct clock_map *clock_map, uint64_t ticks)
{
    choose_line(clock_map, ticks);
    double offset = (double)(int64_t)(ticks - clock_map->origin.ticks) * clock_map->ns_per_tick;
    offset = MAX(MIN(offset, (double)MAX_UPTIME_NS), -(double)MAX_UPTIME_NS);
    return clock_map_from_monotonic(clock_map, clock_map->origin.monotonic_ns + (int64_t)offset);
}

void clock_map_free(struct clock_map *clock_map)
{
    free(clock_map->points.items);
}
