/* What a job's history comes to: each rank's totals and curve, and the changes of step time. */
#pragma once

#include "base/error.h"
#include "history/file.h"
#include "history/shifts.h"

struct rank_history {
    int64_t rank;
    char host[72]; /* the latest */
    int64_t start_unix_ns;
    struct history_row total;
    struct history_rows points; /* few enough to plot */
};

/* The shifts of several ranks at one moment. Those of the ranks that caused it come first. */
struct history_change {
    const struct shift *shifts;
    size_t count, cause_count;
    const struct history_capture *before, *after; /* the nearest; each may be NULL */
};

struct history {
    const char *path;
    ARRAY(struct rank_history) ranks;
    ARRAY(struct history_capture) captures; /* that still exist */
    ARRAY(struct shift) shifts;
    ARRAY(struct history_change) changes; /* oldest first */
    struct buffer notes;                  /* of what could not be read; each ends with a NUL */
};

/* Of one rank, or of all if `only_rank` is negative. Fails if there is no step. Free it either
 * way. */
int history_read(struct history *history, const char *path, int64_t only_rank, struct error *error);
void history_free(struct history *history);

static inline int64_t rank_restarts(const struct rank_history *rank)
{
    return MAX(rank->total.of[ROW_STARTS] - 1, 0);
}
