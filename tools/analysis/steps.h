/* A trace's steps, and their spread. */
#pragma once

#include "analysis/intervals.h"

struct step_time {
    int64_t number;
    int64_t start_ns;
    int64_t duration_ns;
    bool is_whole;
    bool is_unfinished;

    /* Set by summary_finish. */
    int64_t data_wait_ns;
    int64_t communication_ns; /* while a collective ran, whether or not compute hid it */
};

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
};

/* The end of a call of an optimizer's `step`. */
struct update {
    const struct text *optimizer; /* a label */
    int64_t end_ns;
};

/* Adds a step from each update of the first optimizer to its next. 0 or -ENOMEM. */
int steps_infer(step_list *steps, struct update *updates, size_t count);
/* Leaves the steps in the order of their numbers, which `steps_find_whole` needs. */
struct step_spread steps_measure(step_list *steps);
/* NULL if there is no such step, or only a part of it. */
const struct step_time *steps_find_whole(const step_list *steps, int64_t number);
