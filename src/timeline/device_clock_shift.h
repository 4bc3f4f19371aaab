/* Finds how far each device's clock ran behind the host's, from work that seems to begin before the
 * call that launched it. One shift for the whole capture keeps every duration and gap. */
#pragma once

#include "timeline/launches.h"
#include "timeline/clock_map.h"

/* A zeroed one is empty. */
struct skew {
    struct launches launches;
    int64_t shifts_ns[RECORD_MOST_DEVICES];
};

/* Give it each record in turn. 0 or -ENOMEM. */
int skew_add(struct skew *skew, struct timeline *timeline, const struct journal_record *record);
