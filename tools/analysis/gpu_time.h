/* What the GPUs did, from each one's first piece of work to its last. */
#pragma once

#include "analysis/intervals.h"
#include "base/map.h"
#include "model/trace.h"

enum work_class { WORK_COMPUTE, WORK_COMMUNICATION, WORK_MEMORY, WORK_CLASSES };

/* Sums over the devices. Where streams overlap, a moment counts as the first of the four parts that
 * applies, so they add up to `total_ns`. */
struct gpu_time {
    size_t devices;
    int64_t total_ns;
    int64_t compute_ns;
    int64_t communication_ns;
    int64_t memory_ns;
    int64_t idle_ns;
    int64_t overlap_ns; /* communication during compute, which `communication_ns` leaves out */
};

struct device_work {
    interval_set busy[WORK_CLASSES];
};

/* It holds 16 bytes for each piece of work. A zeroed one is empty. */
struct gpu_intervals {
    ARRAY(struct device_work) devices;
    struct map positions; /* from a pid to a position plus one */
};

/* Of a kernel, a copy or a fill. */
enum work_class work_class_of(const struct trace_event *event);
const char *work_class_name(enum work_class work_class);

/* Both return 0 or -ENOMEM. Measuring also adds to `communication` when any device communicated. */
int gpu_work_add(struct gpu_intervals *work, const struct trace_event *event,
                 enum work_class work_class);
int gpu_work_measure(struct gpu_intervals *work, struct gpu_time *time,
                     interval_set *communication);
/* Leaves it empty. */
void gpu_work_free(struct gpu_intervals *work);

/* The part of all communication that compute hid. */
double gpu_overlap_share(const struct gpu_time *time);
