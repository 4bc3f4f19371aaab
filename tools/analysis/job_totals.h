/* A job's traces added together. */
#pragma once

#include "analysis/job.h"

/* A zeroed one is empty. */
struct job_totals {
    struct total_list operators; /* in no order */
    struct total_list kernels;
    step_list steps; /* the whole ones, by number */
    struct step_spread spread;
    /* How many steps' work the totals hold: a cut step counts as a part of a mean one. */
    double steps_covered;
    int64_t mean_extent_ns;
};

/* Totals that share a string table can look up each other's groups. 0 or -ENOMEM. */
int job_totals_add_up(struct job_totals *totals, const struct job *job,
                      struct string_table *strings);
void job_totals_free(struct job_totals *totals);
