/* What the page shows, as the JSON that web/report.js reads. Times are in nanoseconds. */
#pragma once

#include "analysis/job_totals.h"
#include "analysis/timeline_sample.h"

enum { TYPICAL, SLOWEST, MAX_TIMELINES };

struct page_content {
    const struct job *job;
    struct job_totals job_totals; /* with its totals in order */

    size_t timelines;
    const struct job_trace *traces[MAX_TIMELINES];
    const struct step_time *steps[MAX_TIMELINES]; /* NULL for a whole trace */
    struct timeline_sample samples[MAX_TIMELINES];

    size_t max_traces;
    size_t max_cells; /* of the heat map */
    size_t max_totals;
    size_t max_frames;
};

void page_add_data(struct buffer *out, const struct page_content *content);
