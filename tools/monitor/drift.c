#include "monitor/drift.h"

#include <stdlib.h>

enum { IGNORED_STEPS = 25 };
/* Quick steps must stay slow for this long too, or any other program's burst would count. */
#define LASTING_NS (2 * SECOND)
/* Faster steps may be an evaluation's. They become the usual ones only after this long, or after
 * longer than the usual ones have run. */
#define LASTING_GAIN_NS (600 * SECOND)
/* The scheduler alone causes shorter waits. */
#define MIN_LATENESS_NS (2 * MILLISECOND)

static int ascending(const void *left, const void *right)
{
    return (*(const int64_t *)left > *(const int64_t *)right) -
           (*(const int64_t *)left < *(const int64_t *)right);
}

static int64_t median_of(const int64_t *values, size_t count)
{
    int64_t sorted[MAX((int)BLOCK_STEPS, (int)HEALTHY_BLOCKS)];
    memcpy(sorted, values, count * sizeof *values);
    qsort(sorted, count, sizeof *sorted, ascending);
    return sorted[count / 2];
}

static enum drift_news add_block(struct drift *drift, double share, struct slowdown *slowdown)
{
    size_t known = drift->healthy_count;
    int64_t usual_ns = known >= LASTING_BLOCKS ? median_of(drift->healthy_ns, known) : 0;
    if ((1 + share) * (double)drift->step_ns < (double)usual_ns) {
        drift->slow_blocks = 0;
        drift->fast_for_ns += drift->block_ns;
        if (drift->fast_for_ns > MIN(drift->usual_for_ns, LASTING_GAIN_NS))
            drift->healthy_count = 0;
        return DRIFT_NONE;
    }
    drift->fast_for_ns = 0;
    if (usual_ns == 0 || (double)drift->step_ns < (1 + share) * (double)usual_ns) {
        drift->slow_blocks = 0;
        drift->usual_for_ns = (known > 0 ? drift->usual_for_ns : 0) + drift->block_ns;
        if (known < HEALTHY_BLOCKS) /* it then stays, so that a gradual slowdown shows too */
            drift->healthy_ns[drift->healthy_count++] = drift->step_ns;
        return known + 1 == LASTING_BLOCKS ? DRIFT_SETTLED : DRIFT_NONE;
    }
    if (drift->slow_blocks++ == 0) {
        drift->slow_for_ns = 0;
        drift->slow_since_step = drift->first_step;
    }
    drift->slow_for_ns += drift->block_ns;
    if (drift->slow_blocks < LASTING_BLOCKS || drift->slow_for_ns < LASTING_NS)
        return DRIFT_NONE;
    slowdown->since_step = drift->slow_since_step;
    slowdown->before_ns = usual_ns;
    slowdown->after_ns = drift->step_ns;
    drift->healthy_count = drift->slow_blocks = 0; /* the new time becomes the usual one */
    return DRIFT_SLOWER;
}

enum drift_news drift_add(struct drift *drift, const struct step_record *step, double share,
                          struct slowdown *slowdown)
{
    if (drift->seen++ < IGNORED_STEPS || step->was_captured)
        return DRIFT_NONE;
    if (drift->filled == 0) {
        drift->first_step = step->number;
        drift->block_ns = 0;
    }
    drift->block_ns += step->duration_ns;
    drift->durations_ns[drift->filled] = step->duration_ns - step->parts_ns[STEP_EXCUSED];
    drift->collectives_ns[drift->filled++] = step->parts_ns[STEP_COLLECTIVE];
    if (drift->filled < BLOCK_STEPS)
        return DRIFT_NONE;
    drift->filled = 0;
    drift->blocks++;
    drift->step_ns = median_of(drift->durations_ns, BLOCK_STEPS);
    drift->collective_ns = median_of(drift->collectives_ns, BLOCK_STEPS);
    slowdown->noticed_step = step->number;
    return add_block(drift, share, slowdown);
}

int64_t lateness_watch_add(struct lateness_watch *watch, const struct rank_drift *ranks,
                           size_t count, double share)
{
    const struct rank_drift *least = NULL;
    int64_t next_ns = INT64_MAX;
    for (const struct rank_drift *one = ranks; one < ranks + count; one++) {
        int64_t time_ns = one->drift->collective_ns;
        if (time_ns == 0) /* it takes no part in them */
            continue;
        next_ns = least ? MIN(next_ns, MAX(time_ns, least->drift->collective_ns)) : next_ns;
        least = !least || time_ns < least->drift->collective_ns ? one : least;
    }
    int64_t late_ns = next_ns != INT64_MAX ? next_ns - least->drift->collective_ns : 0;
    if (late_ns < MIN_LATENESS_NS || (double)late_ns < share * (double)least->drift->step_ns) {
        watch->blocks = 0;
        watch->is_told &= ++watch->calm_blocks < HEALTHY_BLOCKS;
        return 0;
    }
    if (least->rank != watch->rank)
        *watch = (struct lateness_watch){.rank = least->rank};
    watch->calm_blocks = 0;
    watch->for_ns = (watch->blocks++ > 0 ? watch->for_ns : 0) + BLOCK_STEPS * least->drift->step_ns;
    if (watch->is_told || watch->blocks < LASTING_BLOCKS || watch->for_ns < LASTING_NS)
        return 0;
    watch->is_told = true;
    return late_ns;
}
