#include "timeline/clock_map.h"

#include <stdlib.h>

/* Far beyond real values, and small enough that no sum of times overflows. */
#define LONGEST_UPTIME_NS (INT64_C(1) << 59)
#define LATEST_UNIX_NS (INT64_C(1) << 62)

int timeline_add(struct timeline *timeline, const struct checkpoint *checkpoint)
{
    if ((uint64_t)checkpoint->monotonic_ns > LONGEST_UPTIME_NS ||
        (uint64_t)checkpoint->unix_ns > LATEST_UNIX_NS || checkpoint->dropped < 0)
        return -EBADMSG;
    if (timeline->opened_ticks == 0) {
        timeline->unix_offset_ns = checkpoint->unix_ns - checkpoint->monotonic_ns;
        timeline->opened_ticks = checkpoint->opened_ticks;
    }
    timeline->closed_ticks =
        checkpoint->closed_ticks != 0 ? checkpoint->closed_ticks : checkpoint->ticks;
    if (timeline->points.count > 0) {
        const struct timeline_point *last = &timeline->points.items[timeline->points.count - 1];
        if (checkpoint->ticks <= last->ticks || checkpoint->monotonic_ns <= last->monotonic_ns)
            return 0;
    }
    struct timeline_point *point = ARRAY_PUSH(&timeline->points);
    if (!point)
        return -ENOMEM;
    *point = (struct timeline_point){checkpoint->ticks, checkpoint->monotonic_ns};
    return 0;
}

static void choose_line(struct timeline *timeline, uint64_t ticks)
{
    const struct timeline_point *points = timeline->points.items;
    timeline->ns_per_tick = 1;
    if (timeline->points.count == 0)
        return;
    size_t low = 0;
    size_t high = timeline->points.count - 1;
    /* Outside the checkpoints, the slope of the whole journal is the best known. */
    bool is_inside = ticks >= points[low].ticks && ticks < points[high].ticks;
    while (is_inside && high - low > 1) {
        size_t middle = (low + high) / 2;
        *(points[middle].ticks <= ticks ? &low : &high) = middle;
    }
    uint64_t length = points[high].ticks - points[low].ticks;
    timeline->origin = points[ticks < points[high].ticks ? low : high];
    timeline->length = is_inside ? length : 0;
    if (length > 0)
        timeline->ns_per_tick =
            (double)(points[high].monotonic_ns - points[low].monotonic_ns) / (double)length;
}

int64_t timeline_from_monotonic(const struct timeline *timeline, int64_t monotonic)
{
    return timeline->unix_offset_ns + MAX(MIN(monotonic, LONGEST_UPTIME_NS), 0);
}

int64_t timeline_unix_ns(struct timeline *timeline, uint64_t ticks)
{
    if (UNLIKELY(ticks - timeline->origin.ticks >= timeline->length))
        choose_line(timeline, ticks);
    double offset = (double)(int64_t)(ticks - timeline->origin.ticks) * timeline->ns_per_tick;
    offset = MAX(MIN(offset, (double)LONGEST_UPTIME_NS), -(double)LONGEST_UPTIME_NS);
    return timeline_from_monotonic(timeline, timeline->origin.monotonic_ns + (int64_t)offset);
}

void timeline_free(struct timeline *timeline)
{
    free(timeline->points.items);
}
