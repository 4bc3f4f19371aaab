#include "analysis/memory_lives.h"

/* With fewer, set-up and chance look like growth. */
enum {
    STEPS_FOR_GROWTH = 3,
    STEPS_FOR_EVEN_RISE = 4,
    STEPS_FOR_ANY_RISE = 8,
    STEPS_FOR_RESIDENT_GROWTH = 6
};
/* Less than this may be sidetrace's own buffer, or the allocator's cache. */
#define MIN_RESIDENT_GROWTH (12 * MIB)

static int earliest_change_first(const void *left, const void *right)
{
    const struct memory_change *one = left;
    const struct memory_change *other = right;
    int order = compare_integers(one->time_ns, other->time_ns);
    return order != 0 ? order : compare_integers(one->ended_by, other->ended_by);
}

static int earliest_point_first(const void *left, const void *right)
{
    return compare_integers(((const struct memory_point *)left)->time_ns,
                            ((const struct memory_point *)right)->time_ns);
}

static size_t steps_ended_by(const int64_t *step_ends, size_t steps, int64_t time_ns)
{
    size_t low = 0;
    for (size_t high = steps; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (step_ends[middle] < time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Backward passes tell activations from temporaries. */
struct passes {
    size_t last_begun; /* the position of the change at which one last began */
    bool is_in_one;
};

static void note_free(struct memory *memory, uint32_t allocation, uint32_t at,
                      const struct passes *passes)
{
    struct memory_change *block = &memory->changes.items[allocation];
    enum memory_phase phase = memory->owners.items[block->owner].phase;
    block->ended_by = at;
    if (block->kind == MEMORY_UNKNOWN && passes->last_begun > allocation &&
        (phase == MEMORY_IN_FORWARD || (phase == MEMORY_IN_OTHER && passes->is_in_one)))
        block->kind = MEMORY_ACTIVATIONS;
}

static int pair_changes(struct memory *memory)
{
    struct map live = {0}; /* from a device and an address to a position plus one */
    struct passes passes = {0};
    bool is_ok = true;
    for (uint32_t at = 0; is_ok && at < memory->changes.count; at++) {
        struct memory_change *change = &memory->changes.items[at];
        const struct memory_owner *owner = &memory->owners.items[change->owner];
        uint64_t key = change->address ^ (uint64_t)owner->device << 52;
        uint64_t known = change->type <= CHANGE_KIND ? map_get(&live, key) : 0;
        change->ended_by = NO_CHANGE;
        change->ends = known != 0 && change->type != CHANGE_KIND ? known - 1 : NO_CHANGE;
        /* An address that is given out again was freed while nothing was recorded. */
        if (change->ends != NO_CHANGE)
            note_free(memory, change->ends, at, &passes);
        else if (known != 0)
            memory->changes.items[known - 1].kind = change->kind;
        if (change->type == CHANGE_FREE)
            map_remove(&live, key);
        if (change->type != CHANGE_ALLOCATION)
            continue;
        is_ok = map_put(&live, key, at + 1);
        if (owner->phase == MEMORY_IN_BACKWARD && !passes.is_in_one)
            passes.last_begun = at;
        if (owner->phase != MEMORY_IN_DATA)
            passes.is_in_one = owner->phase == MEMORY_IN_BACKWARD;
    }
    map_free(&live);
    return is_ok ? 0 : -ENOMEM;
}

/* How an owner's or a device's bytes go from one step's end to the next, after the first third. */
struct trend {
    int64_t bytes;
    int64_t at_last_end;
    int64_t at_first_end;
    int64_t at_middle_end;
    int64_t least_rise;
    int64_t most_rise;
};

static void note_step_end(struct trend *trend, size_t step, size_t steps)
{
    size_t first = (steps - 1) / 3;
    int64_t rise = saturating_subtract(trend->bytes, trend->at_last_end);
    trend->at_last_end = trend->bytes;
    trend->at_first_end = step == first ? trend->bytes : trend->at_first_end;
    trend->at_middle_end = step == (first + steps - 1) / 2 ? trend->bytes : trend->at_middle_end;
    trend->least_rise = step == first + 1 ? rise : MIN(trend->least_rise, rise);
    trend->most_rise = step == first + 1 ? rise : MAX(trend->most_rise, rise);
}

static int64_t slope_of(const struct trend *trend, size_t steps)
{
    return saturating_subtract(trend->at_last_end, trend->at_first_end) /
           (int64_t)(steps - 1 - (steps - 1) / 3);
}

/* One that replaces its block with a larger one must do so evenly or for long, as batches of random
 * sizes do not. */
static bool grows(const struct trend *trend, const struct memory_owner *owner, size_t steps)
{
    bool is_even = trend->most_rise / 2 <= trend->least_rise;
    return trend->at_middle_end > trend->at_first_end &&
           trend->at_last_end > trend->at_middle_end && trend->least_rise >= 0 &&
           (owner->keeps || steps >= (is_even ? STEPS_FOR_EVEN_RISE : STEPS_FOR_ANY_RISE));
}

/* `trends` has the owners', and then the devices'. */
static void follow_trends(const struct memory *memory, struct trend *trends,
                          const int64_t *step_ends, size_t steps)
{
    const struct memory_change *changes = memory->changes.items;
    for (size_t step = 0, at = 0; step < steps; step++) {
        for (; at < memory->changes.count && changes[at].time_ns <= step_ends[step]; at++) {
            const struct memory_change *change = &changes[at];
            if (change->type == CHANGE_ALLOCATION)
                add_to(&trends[change->owner].bytes, change->bytes);
            if (change->ends != NO_CHANGE)
                add_to(&trends[changes[change->ends].owner].bytes, -changes[change->ends].bytes);
            if (change->type <= CHANGE_FREE)
                trends[memory->owners.count + memory->owners.items[change->owner].device].bytes =
                    change->total;
        }
        for (size_t each = 0; each < memory->owners.count + memory->devices.count; each++)
            note_step_end(&trends[each], step, steps);
    }
}

/* What the device as a whole shows. Its total lacks frees of the CPU's older blocks, so that a full
 * queue of results seems to grow; the heap does not. */
static int64_t device_slope(struct memory_device *device, const struct trend *trend,
                            const int64_t *step_ends, size_t steps)
{
    memory_series *heap = &device->heap;
    if (heap->count > 0)
        qsort(heap->items, heap->count, sizeof *heap->items, earliest_point_first);
    const struct memory_point *first = heap->count > 2 ? &heap->items[heap->count / 3] : NULL;
    const struct memory_point *last = first ? &heap->items[heap->count - 1] : NULL;
    size_t between = first ? steps_ended_by(step_ends, steps, last->time_ns) -
                                 steps_ended_by(step_ends, steps, first->time_ns)
                           : 0;
    device->may_be_queue = between == 0 && device->type == DEVICE_TYPE_CPU;
    return between == 0
               ? slope_of(trend, steps)
               : MIN(slope_of(trend, steps), (last->bytes - first->bytes) / (int64_t)between);
}

static int find_growth(struct memory *memory, const int64_t *step_ends, size_t steps)
{
    struct trend *trends = calloc(memory->owners.count + memory->devices.count, sizeof *trends);
    if (!trends)
        return -ENOMEM;
    follow_trends(memory, trends, step_ends, steps);
    for (size_t at = 0; at < memory->owners.count; at++) {
        struct memory_owner *owner = &memory->owners.items[at];
        if (grows(&trends[at], owner, steps) &&
            device_slope(&memory->devices.items[owner->device],
                         &trends[memory->owners.count + owner->device], step_ends,
                         steps) >= slope_of(&trends[at], steps) / 2)
            owner->growth = slope_of(&trends[at], steps);
    }
    free(trends);
    return 0;
}

static size_t step_ends_lived(const struct memory *memory, const struct memory_change *block,
                              const int64_t *step_ends, size_t steps)
{
    int64_t freed_ns =
        block->ended_by != NO_CHANGE ? memory->changes.items[block->ended_by].time_ns : NEVER;
    return steps_ended_by(step_ends, steps, freed_ns) -
           steps_ended_by(step_ends, steps, block->time_ns);
}

int memory_follow_lives(struct memory *memory, const int64_t *step_ends, size_t steps)
{
    if (memory->changes.count == 0)
        return 0;
    qsort(memory->changes.items, memory->changes.count, sizeof *memory->changes.items,
          earliest_change_first);
    if (pair_changes(memory) != 0)
        return -ENOMEM;
    ARRAY_EACH (block, &memory->changes) {
        if (block->type != CHANGE_ALLOCATION ||
            step_ends_lived(memory, block, step_ends, steps) < 2)
            continue;
        memory->owners.items[block->owner].keeps = true;
        if (block->kind == MEMORY_UNKNOWN || block->kind == MEMORY_ACTIVATIONS)
            block->kind = MEMORY_KEPT;
    }
    if (steps >= STEPS_FOR_GROWTH && find_growth(memory, step_ends, steps) != 0)
        return -ENOMEM;
    ARRAY_EACH (block, &memory->changes) {
        const struct memory_owner *owner = &memory->owners.items[block->owner];
        bool stays = block->ended_by == NO_CHANGE;
        if (block->type == CHANGE_ALLOCATION && owner->growth > 0 &&
            step_ends_lived(memory, block, step_ends, steps) > 1)
            block->kind = MEMORY_KEPT; /* also what was a gradient once */
        if (block->type != CHANGE_ALLOCATION ||
            (block->kind != MEMORY_UNKNOWN && block->kind != MEMORY_ACTIVATIONS))
            continue;
        if ((stays && (owner->keeps || steps == 0)) ||
            (owner->growth > 0 && step_ends_lived(memory, block, step_ends, steps) > 0))
            block->kind = MEMORY_KEPT;
        else if (block->kind == MEMORY_UNKNOWN)
            block->kind = stays && owner->phase == MEMORY_IN_FORWARD ? MEMORY_ACTIVATIONS
                                                                     : MEMORY_TEMPORARIES;
    }
    return 0;
}

int64_t resident_growth(memory_series *series)
{
    if (series->count < STEPS_FOR_RESIDENT_GROWTH)
        return 0;
    qsort(series->items, series->count, sizeof *series->items, earliest_point_first);
    /* It is sampled at any moment of a step, so the least of each third says what stays. */
    int64_t least[3] = {INT64_MAX, INT64_MAX, INT64_MAX};
    size_t rises = 0;
    int64_t most = 0;
    for (size_t at = 0; at < series->count; at++) {
        int64_t bytes = series->items[at].bytes;
        least[3 * at / series->count] = MIN(least[3 * at / series->count], bytes);
        rises += at > 0 && bytes > most;
        most = MAX(most, bytes);
    }
    int64_t early = least[1] - least[0];
    int64_t late = least[2] - least[1];
    if (MIN(early, late) <= 0 || MIN(early, late) < MAX(early, late) / 3 || rises < 3 ||
        early / 2 + late / 2 < MIN_RESIDENT_GROWTH / 2)
        return 0;
    return (least[2] - least[0]) / (int64_t)((2 * series->count + 2) / 3);
}
