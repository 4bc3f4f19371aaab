/* What the GPUs did in the whole steps or, without any, from each one's first work to its last. */
#pragma once

#include "analysis/linked_spans.h"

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
    bool communicates;

    /* Of each piece of work, so that work on two streams at once counts twice. */
    int64_t pieces;
    int64_t work_ns;
    int64_t elementwise_ns;
    int64_t phases_ns[PHASES]; /* by that of its launch; all zero if no launch is known */

    int64_t idle_by_cause_ns[CAUSES]; /* by what the training thread did while it had no work */
};

/* Also sets each work's phase. 0 or -ENOMEM. */
int gpu_time_measure(struct gpu_time *time, struct linked_spans *linked);
/* Gives the times in which a device is measured, which may be in `own`. None for one that only
 * copies while another computes. */
interval_set gpu_windows(const struct linked_spans *linked, struct work_range device,
                         struct interval *own);

/* The part of all communication that compute hid. */
double gpu_overlap_share(const struct gpu_time *time);
