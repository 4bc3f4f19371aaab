#include "timeline/device_clock_shift.h"

/* No launch is faster, and it covers the error of a clock map that is still being read. */
#define MIN_LATENCY_NS MICROSECOND
/* More than this is a broken record, not drift. */
#define MAX_SHIFT_NS SECOND

int clock_shift_add(struct clock_shift *clock_shift, struct clock_map *clock_map,
                    const struct journal_record *record)
{
    uint64_t correlation;
    if (!record_is_from_sink(record->kind) && launch_correlation_of(record, &correlation) &&
        !launches_add(&clock_shift->launches,
                      &(struct launch){.correlation = correlation, .ticks = record->ticks}))
        return -ENOMEM;
    /* A wait is timed on the host. */
    if (record->kind != RECORD_WORK || UINT64_C(1) << record->activity == SIDETRACE_CUDA_SYNC)
        return 0;
    const struct launch *launch =
        launches_find(&clock_shift->launches, (uint64_t)record->fields[WORK_CORRELATION]);
    if (!launch)
        return 0;
    int64_t early_ns = clock_map_unix_ns(clock_map, launch->ticks) -
                       clock_map_from_monotonic(clock_map, record->fields[WORK_START_NS]);
    int64_t *shift_ns = &clock_shift->shifts_ns[record->fields[WORK_DEVICE]];
    if (early_ns >= 0 && early_ns <= MAX_SHIFT_NS)
        *shift_ns = MAX(*shift_ns, early_ns + MIN_LATENCY_NS);
    return 0;
}
