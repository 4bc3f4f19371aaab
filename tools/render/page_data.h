/* What the page shows, as the JSON that src/web/report.js reads. Times are in nanoseconds. */
#pragma once

#include "analysis/timeline_sample.h"
#include "analysis/job_totals.h"

enum { TYPICAL, SLOWEST, MOST_TIMELINES };

struct page_content {
    const struct job *job;
    struct pool pool; /* with its totals in order */

    size_t timelines;
    const struct job_trace *traces[MOST_TIMELINES];
    const struct step_time *steps[MOST_TIMELINES]; /* NULL for a whole trace */
    struct closeup closeups[MOST_TIMELINES];

    size_t most_traces;
    size_t most_cells; /* of the heat map */
    size_t most_totals;
};

void page_add_data(struct buffer *out, const struct page_content *content);
