#include "analysis/device_steps.h"

/* Work that waits this long on a device that shows none is behind work that the trace lacks. */
#define UNSEEN_QUEUE_NS MILLISECOND

/* As in a trace of several ranks, whose work cannot be told apart by time. */
static bool steps_overlap(const step_list *steps)
{
    for (size_t at = 1; at < steps->count; at++) {
        struct interval before = steps->items[at - 1].host;
        if (steps->items[at].host.start_ns < midpoint(before.start_ns, before.end_ns))
            return true;
    }
    return false;
}

/* The one that computes most, or UINT32_MAX. `sums_ns` has a zero for each of its streams. */
static uint32_t find_main_stream(struct work_range device, int64_t *sums_ns)
{
    uint32_t main_stream = UINT32_MAX;
    ARRAY_EACH (work, &device) {
        if (work->work_class != WORK_COMPUTE)
            continue;
        add_to(&sums_ns[work->stream], interval_length(work->time));
        if (main_stream == UINT32_MAX || sums_ns[work->stream] > sums_ns[main_stream])
            main_stream = work->stream;
    }
    return main_stream;
}

/* Other streams work beside the steps if they copy, as for a checkpoint, or are still at it when
 * the main one begins a later step. `later_ns` is room for those times. */
static void find_device_ends(const step_list *steps, struct work_range device, uint32_t main_stream,
                             int64_t *later_ns, int64_t *ends_ns)
{
    for (size_t at = 0; at <= steps->count; at++)
        later_ns[at] = NEVER;
    ARRAY_EACH (work, &device) {
        size_t begun = steps_begun_by(steps, work->launched.start_ns);
        if (work->stream == main_stream && work->work_class != WORK_MEMORY && begun > 0)
            later_ns[begun - 1] = MIN(later_ns[begun - 1], work->time.start_ns);
    }
    for (size_t at = steps->count; at > 0; at--)
        later_ns[at - 1] = MIN(later_ns[at - 1], later_ns[at]);
    ARRAY_EACH (work, &device) {
        size_t begun = steps_begun_by(steps, work->launched.start_ns);
        /* What is launched between two steps delays the later one, but belongs to neither. */
        bool counts = begun == 0 || work->launched.start_ns < steps->items[begun - 1].host.end_ns;
        bool is_guess = work->launch == NO_SPAN && work->launched.start_ns == work->time.start_ns;
        bool is_beside = work->stream != main_stream &&
                         (work->work_class == WORK_MEMORY || work->time.end_ns > later_ns[begun]);
        if (counts && !is_guess && !is_beside)
            ends_ns[begun] = MAX(ends_ns[begun], work->time.end_ns);
    }
}

/* Sets the end of the work that was launched before the first step, and then that of each step's.
 */
static bool find_ends(const step_list *steps, const struct device_work *all, int64_t *ends_ns)
{
    int64_t *later_ns = calloc(steps->count + 1 + all->streams.all.count, sizeof *later_ns);
    if (!later_ns)
        return false;
    int64_t *sums_ns = later_ns + steps->count + 1;
    for (size_t at = 0; at <= steps->count; at++)
        ends_ns[at] = INT64_MIN;
    const struct work *first = all->all.items;
    for (struct work_range device = {0}; device_work_next_device(all, &device);) {
        find_device_ends(steps, device, find_main_stream(device, sums_ns), later_ns, ends_ns);
        first = device.items->time.start_ns < first->time.start_ns ? device.items : first;
    }
    if (first->launch != NO_SPAN && work_launch_delay_ns(first) > UNSEEN_QUEUE_NS &&
        first->launched.start_ns < steps->items->host.end_ns)
        ends_ns[0] = MAX(ends_ns[0], first->time.start_ns);
    free(later_ns);
    return true;
}

int device_steps_time(step_list *steps, const struct device_work *work)
{
    if (!work->has_launches || steps->count == 0 || steps_overlap(steps))
        return 0;
    int64_t *ends_ns = calloc(steps->count + 1, sizeof *ends_ns);
    bool is_ok = ends_ns && find_ends(steps, work, ends_ns);
    for (size_t at = 0; is_ok && at < steps->count; at++) {
        struct step_time *step = &steps->items[at];
        /* Earlier work that outlasts the step's own did not hold it up. */
        int64_t end_ns = MAX(step->host.end_ns, ends_ns[at + 1]);
        if (ends_ns[at] < end_ns)
            step->start_ns = MAX(step->host.start_ns, ends_ns[at]);
        else if (at > 0)
            step->start_ns = end_ns = ends_ns[at];
        step->duration_ns = saturating_subtract(end_ns, step->start_ns);
        ends_ns[at + 1] = MAX(ends_ns[at + 1], at > 0 ? ends_ns[at] : INT64_MIN);
    }
    free(ends_ns);
    return is_ok ? 0 : -ENOMEM;
}

int device_steps_measure(step_list *steps, const struct device_work *work)
{
    int err = 0;
    for (struct work_range device = {0}; err == 0 && device_work_next_device(work, &device);) {
        interval_set busy = {0};
        ARRAY_EACH (one, &device)
            if (err == 0 && one->work_class == WORK_COMPUTE)
                err = intervals_add(&busy, one->time);
        intervals_merge(&busy);
        ARRAY_EACH (step, steps)
            step->gpu_compute_ns =
                MAX(step->gpu_compute_ns, intervals_length_within(&busy, step_interval(step)));
        free(busy.items);
    }
    return err;
}
