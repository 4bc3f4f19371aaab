#include "analysis/job_totals.h"

static int add_steps(struct job_totals *totals, const struct summary *summary)
{
    for (size_t at = 0; at < summary->steps.count; at++) {
        const struct step_time *step = &summary->steps.items[at];
        if (!step->is_whole)
            continue;
        struct step_time *copy = ARRAY_PUSH(&totals->steps);
        if (!copy)
            return -ENOMEM;
        *copy = *step;
    }
    return 0;
}

static double steps_covered(const struct summary *summary, int64_t mean_ns)
{
    double covered = 0;
    for (size_t at = 0; at < summary->steps.count; at++) {
        const struct step_time *step = &summary->steps.items[at];
        covered += step->is_whole ? 1 : share_of(MAX(step->duration_ns, 0), mean_ns);
    }
    return covered;
}

int job_totals_add_up(struct job_totals *totals, const struct job *job,
                      struct string_table *strings)
{
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct summary *summary = &job->traces.items[at].summary;
        if (totals_absorb(&totals->operators, strings, &summary->operators) != 0 ||
            totals_absorb(&totals->kernels, strings, &summary->kernels) != 0 ||
            add_steps(totals, summary) != 0)
            return -ENOMEM;
        int64_t extent_ns = saturating_subtract(summary->extent.end_ns, summary->extent.start_ns);
        totals->mean_extent_ns += extent_ns / (int64_t)job->traces.count;
    }
    totals->spread = steps_measure(&totals->steps);
    for (size_t at = 0; at < job->traces.count; at++)
        totals->steps_covered +=
            steps_covered(&job->traces.items[at].summary, totals->spread.mean_ns);
    return 0;
}

void job_totals_free(struct job_totals *totals)
{
    totals_free(&totals->operators);
    totals_free(&totals->kernels);
    free(totals->steps.items);
}
