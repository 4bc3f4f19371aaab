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

/* Sets the end of the work that was launched before the first step, and then that of each step's.
 * A stream that only copies works beside the steps, as for a checkpoint. */
static bool find_ends(const step_list *steps, const struct device_work *all, int64_t *ends_ns)
{
    bool *computes = calloc(all->streams.all.count, sizeof *computes);
    if (!computes)
        return false;
    ARRAY_EACH (work, &all->all)
        computes[work->stream] |= work->work_class != WORK_MEMORY;
    for (size_t at = 0; at <= steps->count; at++)
        ends_ns[at] = INT64_MIN;
    const struct work *first = all->all.items;
    ARRAY_EACH (work, &all->all) {
        first = work->time.start_ns < first->time.start_ns ? work : first;
        size_t begun = steps_begun_by(steps, work->launched.start_ns);
        /* What is launched between two steps delays the later one, but belongs to neither. */
        bool counts = begun == 0 || work->launched.start_ns < steps->items[begun - 1].host.end_ns;
        bool is_guess = work->launch == NO_SPAN && work->launched.start_ns == work->time.start_ns;
        if (counts && !is_guess && computes[work->stream])
            ends_ns[begun] = MAX(ends_ns[begun], work->time.end_ns);
    }
    if (first->launch != NO_SPAN && work_launch_delay_ns(first) > UNSEEN_QUEUE_NS &&
        first->launched.start_ns < steps->items->host.end_ns)
        ends_ns[0] = MAX(ends_ns[0], first->time.start_ns);
    free(computes);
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
