#include "analysis/job_totals.h"

static int add_steps(struct pool *pool, const struct summary *summary)
{
    for (size_t at = 0; at < summary->steps.count; at++) {
        const struct step_time *step = &summary->steps.items[at];
        if (!step->is_whole)
            continue;
        struct step_time *copy = ARRAY_PUSH(&pool->steps);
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

int pool_job(struct pool *pool, const struct job *job, struct labels *labels)
{
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct summary *summary = &job->traces.items[at].summary;
        if (totals_absorb(&pool->operators, labels, &summary->operators) != 0 ||
            totals_absorb(&pool->kernels, labels, &summary->kernels) != 0 ||
            add_steps(pool, summary) != 0)
            return -ENOMEM;
        int64_t extent_ns = saturating_subtract(summary->extent.end_ns, summary->extent.start_ns);
        pool->mean_extent_ns += extent_ns / (int64_t)job->traces.count;
    }
    pool->spread = steps_measure(&pool->steps);
    for (size_t at = 0; at < job->traces.count; at++)
        pool->steps_covered += steps_covered(&job->traces.items[at].summary, pool->spread.mean_ns);
    return 0;
}

void pool_free(struct pool *pool)
{
    totals_free(&pool->operators);
    totals_free(&pool->kernels);
    free(pool->steps.items);
}
