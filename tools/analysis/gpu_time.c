#include "analysis/gpu_time.h"

interval_set gpu_windows(const struct linked_spans *linked, struct work_range device,
                         struct interval *own)
{
    bool computes = false;
    *own = device.items->time;
    ARRAY_EACH (work, &device) {
        own->end_ns = MAX(own->end_ns, work->time.end_ns);
        computes |= work->work_class != WORK_MEMORY;
    }
    if (!computes && linked->work.computes)
        return (interval_set){0};
    return linked->windows.count > 0 ? linked->windows : (interval_set){own, 1, 1};
}

static void add_work(struct gpu_time *time, struct linked_spans *linked, struct work *work,
                     const interval_set *windows)
{
    work->phase = work->work_class == WORK_COMMUNICATION ? PHASE_COLLECTIVE
                  : work->launch == NO_SPAN
                      ? PHASE_OTHER
                      : linked_phase_at(linked, span_list_row(&linked->spans, work->launch),
                                        work->launched.start_ns);
    int64_t inside_ns = intervals_length_within(windows, work->time);
    time->pieces += inside_ns > 0;
    add_to(&time->work_ns, inside_ns);
    if (work_label(linked, work)->traits & TRAIT_ELEMENTWISE)
        add_to(&time->elementwise_ns, inside_ns);
    if (linked->work.has_launches)
        add_to(&time->phases_ns[work->phase], inside_ns);
}

/* The work is in order, so each piece can only extend the last interval. */
static int extend(interval_set *set, struct interval time)
{
    struct interval *last = set->count > 0 ? &set->items[set->count - 1] : NULL;
    if (!last || time.start_ns > last->end_ns)
        return intervals_add(set, time);
    last->end_ns = MAX(last->end_ns, time.end_ns);
    return 0;
}

/* How long the device ran work of these classes. `busy` gets when. */
static int64_t measure_busy(struct work_range device, enum work_class first, enum work_class last,
                            const interval_set *windows, interval_set *busy, int *err)
{
    busy->count = 0;
    ARRAY_EACH (work, &device)
        if (work->work_class >= first && work->work_class <= last && extend(busy, work->time) != 0)
            *err = -ENOMEM;
    return intervals_length_within_all(busy, windows);
}

static int measure_device(struct gpu_time *time, struct linked_spans *linked,
                          struct work_range device)
{
    struct interval own;
    interval_set windows = gpu_windows(linked, device, &own);
    ARRAY_EACH (work, &device)
        add_work(time, linked, work, &windows);
    /* Each class in turn joins the first, and is credited with the time that it adds. */
    int err = 0;
    interval_set busy = {0};
    int64_t busy_ns[WORK_CLASSES];
    for (enum work_class last = WORK_COMPUTE; last < WORK_CLASSES; last++)
        busy_ns[last] = measure_busy(device, WORK_COMPUTE, last, &windows, &busy, &err);
    int64_t exposed_ns = busy_ns[WORK_COMMUNICATION] - busy_ns[WORK_COMPUTE];
    int64_t total_ns = intervals_length(&windows);
    time->devices += total_ns > 0;
    add_to(&time->total_ns, total_ns);
    add_to(&time->compute_ns, busy_ns[WORK_COMPUTE]);
    add_to(&time->communication_ns, exposed_ns);
    add_to(&time->memory_ns, busy_ns[WORK_MEMORY] - busy_ns[WORK_COMMUNICATION]);
    add_to(&time->idle_ns, total_ns - busy_ns[WORK_MEMORY]);
    add_to(&time->overlap_ns,
           measure_busy(device, WORK_COMMUNICATION, WORK_COMMUNICATION, &windows, &busy, &err) -
               exposed_ns);
    time->communicates |= busy.count > 0;
    free(busy.items);
    return err;
}

int gpu_time_measure(struct gpu_time *time, struct linked_spans *linked)
{
    int err = 0;
    for (struct work_range device = {0};
         err == 0 && device_work_next_device(&linked->work, &device);)
        err = measure_device(time, linked, device);
    return err;
}

double gpu_overlap_share(const struct gpu_time *time)
{
    return share_of(time->overlap_ns, saturating_add(time->overlap_ns, time->communication_ns));
}
