/* Reduces a rank's trace to a summary, and tells from all ranks' summaries which stand out. */
#pragma once

#include "analysis/job.h"
#include "protocol/rank_summary.h"

/* 0 or -ENOMEM. */
int rank_summary_make(struct rank_summary *reduced, const struct summary *summary);

enum standout { STANDOUT_LATE, STANDOUT_SLOW, STANDOUT_FAILED, STANDOUT_KINDS };

struct reduced_rank {
    /* The caller's to set. */
    const struct sidetrace_report *report;
    const struct rank_summary *summary; /* NULL if it recorded no trace */

    /* Set by reduction_compare. */
    bool stands_out[STANDOUT_KINDS];
    struct rank_lateness lateness;
    step_list steps; /* of the summary, with their `lead_ns` */
};

struct reduction {
    struct reduced_rank *ranks; /* allocated by the caller */
    size_t count;

    /* Set by reduction_compare. */
    int64_t median_ns; /* of the ranks' median steps; 0 if none has a whole step */
    size_t compared_steps;
};

static inline bool reduced_rank_has_steps(const struct reduced_rank *rank)
{
    return rank->summary && rank->summary->whole_steps > 0;
}

static inline bool reduced_rank_stands_out(const struct reduced_rank *rank)
{
    return memchr(rank->stands_out, true, sizeof rank->stands_out) != NULL;
}

/* 0 or -ENOMEM. */
int reduction_compare(struct reduction *reduction);
/* Writes the positions of up to `most` that stand out, and returns their number. It takes the worst
 * of each kind in turn, so that no kind crowds out another. */
size_t reduction_worst(const struct reduction *reduction, size_t *positions, size_t most);
/* The position of the one nearest the median that does not stand out, or SIZE_MAX. */
size_t reduction_typical(const struct reduction *reduction);
/* After job_compare of a few ranks' traces: gives them their lateness among all the ranks. */
void reduction_apply(const struct reduction *reduction, struct job *job);
void reduction_free(struct reduction *reduction);
