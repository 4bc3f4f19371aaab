#include "analysis/stragglers.h"

#define MIN_DELAY_SHARE 0.1
/* A busy host holds any thread up for a few of the scheduler's time slices. */
#define MIN_HOST_DELAY (10 * MILLISECOND)
#define MIN_DEVICE_DELAY MILLISECOND

struct comparison {
    struct job_trace *traces;
    size_t ranks;
    size_t steps; /* that have been compared */
    size_t max_steps;
    int64_t *late_ns;   /* a row of `max_steps` for each rank */
    int64_t *sorted_ns; /* room for two values of each rank */
};

static struct step_time *step_of(const struct job_trace *trace, int64_t number)
{
    return (struct step_time *)steps_find_whole(&trace->summary.steps, number);
}

/* The stages of a pipeline wait for each other by design. So sends and receives count only for a
 * rank that has nothing else. */
int stragglers_add_stays(stay_list *stays, const struct summary *summary, size_t rank)
{
    const collective_calls *calls = &summary->model.collectives;
    bool only_pairs = true;
    ARRAY_EACH (call, calls)
        only_pairs &= call->is_paired;
    struct map positions = {0};
    int err = 0;
    ARRAY_EACH (call, calls) {
        if (err || call->is_paired != only_pairs || !steps_find_whole(&summary->steps, call->step))
            continue;
        uint64_t key = hash_add(call->group, call->step);
        uint64_t position = map_get(&positions, key);
        struct stay *stay = position ? &stays->items[position - 1] : ARRAY_PUSH(stays);
        if (!stay || (position == 0 && !map_put(&positions, key, stays->count))) {
            err = -ENOMEM;
            continue;
        }
        if (position == 0)
            *stay = (struct stay){call->step, call->group, rank, 0, INT64_MIN};
        struct interval more = {MAX(call->time.start_ns, stay->until_ns), call->time.end_ns};
        add_to(&stay->time_ns, MAX(interval_length(more), 0));
        stay->until_ns = MAX(stay->until_ns, more.end_ns);
    }
    map_free(&positions);
    return err;
}

static int by_step_and_group(const void *left, const void *right)
{
    const struct stay *one = left;
    const struct stay *other = right;
    int order = compare_integers(one->step, other->step);
    return order != 0 ? order : (one->group > other->group) - (one->group < other->group);
}

static int64_t median_without(const int64_t *sorted, size_t count, int64_t own)
{
    size_t low = (count - 2) / 2;
    size_t high = (count - 1) / 2;
    return midpoint(sorted[low + (sorted[low] >= own)], sorted[high + (sorted[high] >= own)]);
}

/* A rank that came late because it had waited in another group is not to blame. Its time in all
 * collectives together is then no less than the others'. */
static void compare_group(struct comparison *comparison, const struct stay *stays, size_t count)
{
    int64_t *in_group_ns = comparison->sorted_ns;
    int64_t *in_all_ns = in_group_ns + count;
    for (size_t at = 0; at < count; at++) {
        in_group_ns[at] = stays[at].time_ns;
        in_all_ns[at] = step_of(&comparison->traces[stays[at].rank], stays->step)->communication_ns;
    }
    sort_integers(in_group_ns, count);
    sort_integers(in_all_ns, count);
    for (const struct stay *own = stays; own < stays + count; own++) {
        struct job_trace *trace = &comparison->traces[own->rank];
        struct step_time *step = step_of(trace, own->step);
        int64_t all_ns = step->communication_ns;
        int64_t *late_ns =
            &comparison->late_ns[own->rank * comparison->max_steps + comparison->steps];
        *late_ns =
            MAX(*late_ns, MIN(median_without(in_group_ns, count, own->time_ns) - own->time_ns,
                              median_without(in_all_ns, count, all_ns) - all_ns));
        step->lead_ns =
            MAX(step->lead_ns, MIN(in_group_ns[1] - own->time_ns, in_all_ns[1] - all_ns));
        add_to(&trace->lateness.waited_ns, own->time_ns - in_group_ns[0]);
    }
}

static bool all_communicate(const struct comparison *comparison, int64_t number)
{
    for (size_t rank = 0; rank < comparison->ranks; rank++) {
        const struct step_time *step = step_of(&comparison->traces[rank], number);
        if (!step || step->communication_ns <= 0)
            return false;
    }
    return true;
}

static void compare_step(struct comparison *comparison, const struct stay *stays, size_t count)
{
    if (!all_communicate(comparison, stays->step))
        return;
    bool has_compared = false;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && stays[end].group == stays[first].group)
            end++;
        if (end - first > 1)
            compare_group(comparison, stays + first, end - first);
        has_compared |= end - first > 1;
    }
    for (size_t rank = 0; has_compared && rank < comparison->ranks; rank++) {
        struct job_trace *trace = &comparison->traces[rank];
        const struct step_time *step = step_of(trace, stays->step);
        add_to(&trace->lateness.communication_ns, step->communication_ns);
        trace->lateness.last_steps += step->lead_ns > 0;
    }
    comparison->steps += has_compared;
}

static void conclude(struct rank_lateness *lateness, int64_t *late_ns, size_t steps)
{
    if (steps == 0)
        return;
    for (size_t at = 0; at < steps; at++)
        add_to(&lateness->late_ns, late_ns[at]);
    lateness->communication_ns /= (int64_t)steps;
    lateness->waited_ns /= (int64_t)steps;
    lateness->late_ns /= (int64_t)steps;
    sort_integers(late_ns, steps);
    lateness->usual_late_ns = late_ns[steps / 4];
}

int stragglers_compare(struct job_trace *traces, size_t ranks, size_t *compared_steps)
{
    size_t max_steps = traces[0].summary.steps.count;
    int64_t *room = calloc(ranks * (2 + max_steps), sizeof *room);
    struct comparison comparison = {traces, ranks, 0, max_steps, room + 2 * ranks, room};
    stay_list stays = {0};
    int err = room ? 0 : -ENOMEM;
    for (size_t rank = 0; err == 0 && rank < ranks; rank++)
        err = stragglers_add_stays(&stays, &traces[rank].summary, rank);
    if (stays.count > 0)
        qsort(stays.items, stays.count, sizeof *stays.items, by_step_and_group);
    for (size_t first = 0, end = 0; err == 0 && first < stays.count; first = end) {
        while (end < stays.count && stays.items[end].step == stays.items[first].step)
            end++;
        compare_step(&comparison, stays.items + first, end - first);
    }
    for (size_t rank = 0; err == 0 && rank < ranks; rank++)
        conclude(&traces[rank].lateness, &comparison.late_ns[rank * max_steps], comparison.steps);
    free(room);
    free(stays.items);
    *compared_steps = comparison.steps;
    return err;
}

bool delay_matters(int64_t delay_ns, int64_t step_ns, bool is_on_device)
{
    return delay_ns >= (is_on_device ? MIN_DEVICE_DELAY : MIN_HOST_DELAY) &&
           share_of(delay_ns, step_ns) >= MIN_DELAY_SHARE;
}

const struct job_trace *stragglers_worst(const struct job_trace *traces, size_t ranks, int64_t step,
                                         int64_t min_ns)
{
    const struct job_trace *last = NULL;
    for (size_t rank = 0; rank < ranks; rank++) {
        const struct step_time *own = step_of(&traces[rank], step);
        if (own && own->lead_ns > 0 && own->lead_ns >= min_ns) {
            last = &traces[rank];
            min_ns = own->lead_ns;
        }
    }
    return last;
}
