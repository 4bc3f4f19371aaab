#include "analysis/gpu_time.h"

#include "analysis/arithmetic.h"

enum work_class work_class_of(const struct trace_event *event)
{
    struct text name = event->name;
    if (!text_is(event->category, "kernel"))
        return WORK_MEMORY;
    /* RCCL's kernels bear NCCL's names or its own, and some releases give the return type. */
    if (text_starts(name, "void "))
        name = (struct text){name.bytes + strlen("void "), name.length - strlen("void ")};
    if (text_starts(name, "nccl") || text_starts(name, "rccl") || text_starts(name, "msccl"))
        return WORK_COMMUNICATION;
    return text_starts(name, "Memcpy") || text_starts(name, "Memset") ? WORK_MEMORY : WORK_COMPUTE;
}

const char *work_class_name(enum work_class work_class)
{
    static const char *const names[] = {
        [WORK_COMPUTE] = "compute",
        [WORK_COMMUNICATION] = "communication",
        [WORK_MEMORY] = "memory",
    };
    return names[work_class];
}

int gpu_work_add(struct gpu_intervals *work, const struct trace_event *event,
                 enum work_class work_class)
{
    uint64_t position = map_get(&work->positions, (uint64_t)event->pid);
    if (position == 0) {
        position = work->devices.count + 1;
        if (!ARRAY_PUSH(&work->devices) ||
            !map_put(&work->positions, (uint64_t)event->pid, position))
            return -ENOMEM;
    }
    return intervals_add(
        &work->devices.items[position - 1].busy[work_class],
        (struct interval){event->start_ns, saturating_add(event->start_ns, event->duration_ns)});
}

static void add_to(int64_t *sum_ns, int64_t more_ns)
{
    *sum_ns = saturating_add(*sum_ns, more_ns);
}

static int measure_device(struct device_work *device, struct gpu_time *time)
{
    /* Each class in turn joins the first, and is credited with the time that it adds. */
    interval_set *busy = &device->busy[WORK_COMPUTE];
    int64_t busy_ns[WORK_CLASSES];
    for (enum work_class next = WORK_COMPUTE; next < WORK_CLASSES; next++) {
        if (next != WORK_COMPUTE && intervals_add_all(busy, &device->busy[next]) != 0)
            return -ENOMEM;
        intervals_merge(busy);
        busy_ns[next] = intervals_length(busy);
    }
    if (busy->count == 0)
        return 0;
    intervals_merge(&device->busy[WORK_COMMUNICATION]);
    int64_t exposed_ns = busy_ns[WORK_COMMUNICATION] - busy_ns[WORK_COMPUTE];
    int64_t total_ns =
        saturating_subtract(busy->items[busy->count - 1].end_ns, busy->items[0].start_ns);
    time->devices++;
    add_to(&time->total_ns, total_ns);
    add_to(&time->compute_ns, busy_ns[WORK_COMPUTE]);
    add_to(&time->communication_ns, exposed_ns);
    add_to(&time->memory_ns, busy_ns[WORK_MEMORY] - busy_ns[WORK_COMMUNICATION]);
    add_to(&time->idle_ns, total_ns - busy_ns[WORK_MEMORY]);
    add_to(&time->overlap_ns, intervals_length(&device->busy[WORK_COMMUNICATION]) - exposed_ns);
    return 0;
}

int gpu_work_measure(struct gpu_intervals *work, struct gpu_time *time, interval_set *communication)
{
    int err = 0;
    for (size_t at = 0; err == 0 && at < work->devices.count; at++) {
        struct device_work *device = &work->devices.items[at];
        err = measure_device(device, time);
        if (err == 0)
            err = intervals_add_all(communication, &device->busy[WORK_COMMUNICATION]);
    }
    return err;
}

void gpu_work_free(struct gpu_intervals *work)
{
    for (size_t at = 0; at < work->devices.count; at++)
        for (size_t work_class = 0; work_class < WORK_CLASSES; work_class++)
            free(work->devices.items[at].busy[work_class].items);
    free(work->devices.items);
    map_free(&work->positions);
    *work = (struct gpu_intervals){0};
}

double gpu_overlap_share(const struct gpu_time *time)
{
    return share_of(time->overlap_ns, saturating_add(time->overlap_ns, time->communication_ns));
}
