/* Finds how far each device's clock ran behind the host's, from work that seems to begin before the
 * call that launched it. One shift for the whole capture keeps every duration and gap. */
#pragma once

#include "timeline/clock_map.h"
#include "timeline/launches.h"

/* A zeroed one is empty. */
struct clock_shift {
    struct launches launches;
    int64_t shifts_ns[RECORD_MAX_DEVICES];
};

/* Give it each record in turn. 0 or -ENOMEM. */
int clock_shift_add(struct clock_shift *clock_shift, struct clock_map *clock_map,
                    const struct journal_record *record);
