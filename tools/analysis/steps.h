/* A trace's steps, and their spread. */
#pragma once

#include "analysis/intervals.h"

struct step_time {
    int64_t number;
    /* From when the device could begin it until the device had finished it. */
    int64_t start_ns;
    int64_t duration_ns;
    struct interval host; /* as the program marked it */
    bool is_whole;
    bool is_unfinished;

    /* Set by summary_finish. */
    int64_t data_wait_ns;
    int64_t excused_ns;       /* in a framework's own phases */
    int64_t gpu_compute_ns;   /* of the busiest device */
    int64_t communication_ns; /* while a collective ran, whether or not compute hid it */
    int64_t
        lead_ns; /* set by stragglers_compare: how far behind all the others of a group it was */
};

static inline struct step_time step_over(int64_t number, struct interval host)
{
    return (struct step_time){number, host.start_ns, interval_length(host), host, .is_whole = true};
}

static inline struct interval step_interval(const struct step_time *step)
{
    return (struct interval){step->start_ns,
                             saturating_add(step->start_ns, MAX(step->duration_ns, 0))};
}

/* A zeroed one is empty, and `items` is the owner's to free. */
typedef ARRAY(struct step_time) step_list;

/* Of the whole steps. All zero without any. */
struct step_spread {
    size_t count;
    int64_t total_ns;
    int64_t mean_ns;
    int64_t deviation_ns; /* the sample's standard deviation */
    int64_t shortest_ns;
    int64_t median_ns;
    int64_t p90_ns;
    int64_t longest_ns;
    int64_t host_median_ns;
};

void steps_sort_by_time(step_list *steps);
/* Of steps in that order: how many the host has begun at that time. */
size_t steps_begun_by(const step_list *steps, int64_t time_ns);
/* Likewise, the one that the host is in, or NULL. */
const struct step_time *steps_find_by_time(const step_list *steps, int64_t time_ns);
/* Leaves the steps in the order of their numbers, which `steps_find_whole` needs. */
struct step_spread steps_measure(step_list *steps);
/* NULL if there is no such step, or only a part of it. */
const struct step_time *steps_find_whole(const step_list *steps, int64_t number);
