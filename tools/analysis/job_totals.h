/* A job's traces added together. */
#pragma once

#include "analysis/job.h"

/* A zeroed one is empty. */
struct pool {
    struct total_list operators; /* in no order */
    struct total_list kernels;
    step_list steps; /* the whole ones, by number */
    struct step_spread spread;
    /* How many steps' work the totals hold: a cut step counts as a part of a mean one. */
    double steps_covered;
    int64_t mean_extent_ns;
};

/* Pools that share their labels can look up each other's groups. 0 or -ENOMEM. */
int pool_job(struct pool *pool, const struct job *job, struct labels *labels);
void pool_free(struct pool *pool);
