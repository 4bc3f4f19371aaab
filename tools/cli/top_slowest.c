#include "cli/top_slowest.h"

#include <math.h>

#define MIN_STALL_NS (2 * SECOND)
/* By how much every other rank must wait more: as a share of its time, and in standard errors. */
#define MIN_WAIT_GAP 0.2
#define MIN_ERRORS 3.0
#define MIN_STEP_RATIO 1.2
enum { MIN_STEPS = 10, MIN_SAMPLES = 10 };

bool rank_is_stalled(const struct watched_rank *rank)
{
    const struct vitals *vitals = &rank->process.status.vitals;
    return rank_answers(rank) && vitals->recent.count > 0 &&
           vitals->in_step_ns > MAX(MIN_STALL_NS, 3 * vitals->recent.p90_ns);
}

double steps_per_second(const struct watched_rank *rank)
{
    const struct job_status *status = &rank->process.status;
    int64_t step_ns =
        status->vitals.recent.count > 0 ? status->vitals.recent.mean_ns : status->step_ns;
    if (!rank_answers(rank) || step_ns <= 0)
        return -1;
    return rank_is_stalled(rank) ? 0 : (double)SECOND / (double)step_ns;
}

typedef bool comparison(const struct watched_rank *one, const struct watched_rank *other);

static bool has_longer_steps(const struct watched_rank *one, const struct watched_rank *other)
{
    const struct recent_steps *slow = &one->process.status.vitals.recent;
    const struct recent_steps *fast = &other->process.status.vitals.recent;
    return MIN(slow->count, fast->count) >= MIN_STEPS && !rank_is_stalled(other) &&
           (double)slow->mean_ns > MIN_STEP_RATIO * (double)fast->mean_ns &&
           slow->p10_ns > fast->median_ns;
}

/* With one more sample of each kind, so that a share of 0 or 1 is not taken for certain. */
static double variance_of_waiting(const struct recent_samples *samples)
{
    double count = (double)samples->count + 2;
    double share = ((double)samples->waiting + 1) / count;
    return share * (1 - share) / count;
}

static bool is_awaited_by(const struct watched_rank *one, const struct watched_rank *other)
{
    const struct recent_samples *late = &one->samples;
    const struct recent_samples *early = &other->samples;
    if (MIN(late->count, early->count) < MIN_SAMPLES)
        return false;
    double gap =
        (double)early->waiting / (double)early->count - (double)late->waiting / (double)late->count;
    return gap >= MIN_WAIT_GAP &&
           gap >= MIN_ERRORS * sqrt(variance_of_waiting(late) + variance_of_waiting(early));
}

/* The one that is slower than each other rank, or NULL. */
static const struct watched_rank *slower_than_all(const struct watched_job *job,
                                                  comparison *is_slower)
{
    const struct watched_rank *best = job->ranks.items[0];
    for (size_t at = 1; at < job->ranks.count; at++)
        best = is_slower(job->ranks.items[at], best) ? job->ranks.items[at] : best;
    for (size_t at = 0; at < job->ranks.count; at++)
        if (job->ranks.items[at] != best && !is_slower(best, job->ranks.items[at]))
            return NULL;
    return best;
}

struct slowest find_slowest(const struct watched_job *job)
{
    bool knows_all = job->ranks.count > 1; /* one that is silent or left out may be the slowest */
    for (size_t at = 0; at < job->ranks.count; at++)
        knows_all &= rank_answers(job->ranks.items[at]) &&
                     job->ranks.items[at]->process.status.process.facts.world_size <=
                         (int64_t)job->ranks.count;
    if (!knows_all)
        return (struct slowest){0};
    const struct watched_rank *awaited = slower_than_all(job, is_awaited_by);
    return (struct slowest){awaited ? awaited : slower_than_all(job, has_longer_steps),
                            awaited != NULL};
}
