/* What changed between two jobs, per step. */
#pragma once

#include "analysis/job_totals.h"
#include "analysis/line_changes.h"

enum statistic { STATISTIC_MEDIAN, STATISTIC_MEAN, STATISTIC_P90, STATISTICS };

struct change {
    enum call_kind kind;
    const struct text *name;
    const struct text *module; /* of an HLO operation; else NULL */
    double calls[SIDES];
    int64_t self_ns[SIDES];
};

/* A zeroed one is empty. */
struct diff {
    struct string_table strings;
    struct job_totals job_totals[SIDES];
    bool is_per_step; /* else neither side has a whole step, and all is per trace */
    int64_t time_ns[STATISTICS][SIDES]; /* of the steps; or else each is the mean trace */
    ARRAY(struct change) changes;       /* largest first */
    line_changes lines;                 /* likewise */
    bool has_operators;                 /* else a line's time may be in them */
};

/* Each job needs a trace, and must outlive the diff. Free the diff even if this fails. */
int diff_jobs(struct diff *diff, const struct job jobs[SIDES], struct error *error);
void diff_free(struct diff *diff);
/* "median", "mean" or "p90". */
const char *statistic_name(enum statistic statistic);
/* Whether it has moved although the median has not. */
bool diff_hides(const struct diff *diff, enum statistic statistic);

static inline int64_t growth_ns(const int64_t time_ns[SIDES])
{
    return saturating_subtract(time_ns[AFTER], time_ns[BEFORE]);
}

static inline double growth_share(const int64_t time_ns[SIDES])
{
    return share_of(growth_ns(time_ns), time_ns[BEFORE]);
}
