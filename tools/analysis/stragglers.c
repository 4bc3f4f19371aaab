#include "analysis/stragglers.h"

/* 0 unless the trace has the whole step. */
static int64_t communication_in(const struct job_trace *trace, int64_t number)
{
    const struct step_time *step = steps_find_whole(&trace->summary.steps, number);
    return step ? step->communication_ns : 0;
}

/* Gives each rank's time in collectives during a step, or false if any rank has none. */
static bool gather(const struct job_trace *traces, size_t ranks, int64_t number, int64_t *times_ns)
{
    for (size_t rank = 0; rank < ranks; rank++) {
        times_ns[rank] = communication_in(&traces[rank], number);
        if (times_ns[rank] <= 0)
            return false;
    }
    return true;
}

static int64_t median_without(const int64_t *sorted, size_t count, int64_t own)
{
    size_t low = (count - 2) / 2;
    size_t high = (count - 1) / 2;
    return midpoint(sorted[low + (sorted[low] >= own)], sorted[high + (sorted[high] >= own)]);
}

/* Adds one step to the sums, and returns how late the rank was in it. */
static int64_t add_step(struct rank_lateness *lateness, int64_t own_ns, const int64_t *sorted_ns,
                        size_t ranks)
{
    int64_t late_ns = MAX(median_without(sorted_ns, ranks, own_ns) - own_ns, 0);
    lateness->communication_ns = saturating_add(lateness->communication_ns, own_ns);
    lateness->waited_ns = saturating_add(lateness->waited_ns, own_ns - sorted_ns[0]);
    lateness->late_ns = saturating_add(lateness->late_ns, late_ns);
    lateness->last_steps += own_ns < sorted_ns[1];
    return late_ns;
}

static void conclude(struct rank_lateness *lateness, int64_t *late_ns, size_t steps)
{
    lateness->communication_ns /= (int64_t)steps;
    lateness->waited_ns /= (int64_t)steps;
    lateness->late_ns /= (int64_t)steps;
    sort_integers(late_ns, steps);
    lateness->usual_late_ns = late_ns[steps / 4];
}

int stragglers_compare(struct job_trace *traces, size_t ranks, size_t *compared_steps)
{
    size_t compared = 0;
    const step_list *steps = &traces[0].summary.steps;
    int64_t *times_ns = calloc(ranks * (2 + steps->count), sizeof *times_ns);
    if (!times_ns)
        return -ENOMEM;
    int64_t *sorted_ns = times_ns + ranks;
    int64_t *late_ns = sorted_ns + ranks; /* a row of steps for each rank */
    for (size_t at = 0; at < steps->count; at++) {
        if (!gather(traces, ranks, steps->items[at].number, times_ns))
            continue;
        memcpy(sorted_ns, times_ns, ranks * sizeof *times_ns);
        sort_integers(sorted_ns, ranks);
        for (size_t rank = 0; rank < ranks; rank++)
            late_ns[rank * steps->count + compared] =
                add_step(&traces[rank].lateness, times_ns[rank], sorted_ns, ranks);
        compared++;
    }
    for (size_t rank = 0; rank < ranks && compared > 0; rank++)
        conclude(&traces[rank].lateness, &late_ns[rank * steps->count], compared);
    free(times_ns);
    *compared_steps = compared;
    return 0;
}

const struct job_trace *stragglers_worst(const struct job_trace *traces, size_t ranks, int64_t step,
                                         int64_t min_ns)
{
    const struct job_trace *last = NULL;
    int64_t last_ns = INT64_MAX;
    int64_t next_ns = INT64_MAX;
    for (size_t rank = 0; rank < ranks; rank++) {
        int64_t time_ns = communication_in(&traces[rank], step);
        next_ns = MIN(next_ns, MAX(last_ns, time_ns));
        if (time_ns < last_ns) {
            last = &traces[rank];
            last_ns = time_ns;
        }
    }
    return last_ns > 0 && next_ns - last_ns >= min_ns ? last : NULL;
}
