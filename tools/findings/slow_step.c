/* The slowest step, and what it did that its neighbours did not. */
#include "findings/slow_step.h"

#include <inttypes.h>

#include "analysis/extra_time.h"
#include "analysis/stragglers.h"
#include "findings/causes.h"
#include "findings/rules.h"

#define MIN_EXCESS_NS (50 * MILLISECOND)
enum { SLOW_FACTOR = 2 };
/* A cause is named if it explains one part in so many of the excess. */
enum { MIN_PART = 5 };

struct slowest {
    const struct step_time *step;
    int64_t excess_ns; /* over the median */
};

/* An evaluation, a checkpoint or a callback does not make a step slow. */
static struct slowest slowest_step(const struct summary *summary)
{
    int64_t usual_ns = INT64_MAX; /* of those, what every step has */
    ARRAY_EACH (step, &summary->steps)
        usual_ns = step->is_whole ? MIN(usual_ns, step->excused_ns) : usual_ns;
    struct slowest slowest = {0};
    ARRAY_EACH (step, &summary->steps) {
        int64_t excess_ns = saturating_subtract(step->duration_ns, summary->spread.median_ns);
        excess_ns =
            step->is_whole ? saturating_subtract(excess_ns, step->excused_ns - usual_ns) : 0;
        if (excess_ns > slowest.excess_ns)
            slowest = (struct slowest){step, excess_ns};
    }
    return slowest;
}

bool step_counts_as_slow(int64_t duration_ns, int64_t median_ns)
{
    return saturating_subtract(duration_ns, median_ns) >= MIN_EXCESS_NS &&
           share_of(duration_ns, median_ns) >= SLOW_FACTOR;
}

static bool is_slow(const struct job_trace *trace, int64_t excess_ns)
{
    const struct step_spread *spread = &trace->summary.spread;
    if (spread->count < STEPS_FOR_A_NORM || excess_ns <= 0)
        return false;
    return strcmp(trace->info.report.trigger, "slow_step") == 0 ||
           step_counts_as_slow(saturating_add(spread->median_ns, excess_ns), spread->median_ns);
}

/* Then the host's work in that time was hidden, and may be that of a later step. */
static bool keeps_gpu_busy(const struct job_trace *trace, const struct step_time *step)
{
    int64_t excess_ns = saturating_subtract(step->duration_ns, trace->summary.spread.median_ns);
    return step->gpu_compute_ns > 0 && step->duration_ns - step->gpu_compute_ns < excess_ns / 2;
}

struct culprit {
    const struct job_trace *trace;
    const struct step_time *step;
    struct extra_time extra;
};

static void consider(struct culprit *best, const struct job_trace *trace,
                     const struct step_time *step)
{
    int64_t median_ns = trace->summary.spread.median_ns;
    if (!step || step->duration_ns <= median_ns || keeps_gpu_busy(trace, step))
        return;
    struct baseline usual = {0};
    baseline_add(&usual, &trace->summary.model,
                 MIN(saturating_add(median_ns, median_ns / 2), step->duration_ns - 1), step);
    struct extra_time extra = baseline_compare(&usual, &trace->summary.model, step, 1);
    if (extra.time_ns > best->extra.time_ns)
        *best = (struct culprit){trace, step, extra};
    baseline_free(&usual);
}

/* A rank that stalls after a step's last collective holds the others up in the next. */
static struct culprit find_culprit(const struct job *job, const struct job_trace *slowest,
                                   const struct step_time *step)
{
    struct culprit best = {0};
    consider(&best, slowest, step);
    for (size_t at = 0; job->has_ranks && at < job->traces.count; at++) {
        const struct job_trace *trace = &job->traces.items[at];
        for (int64_t shift = -1; shift <= 1 && trace != slowest; shift++)
            consider(&best, trace,
                     steps_find_whole(&trace->summary.steps, saturating_add(step->number, shift)));
    }
    return best;
}

static const struct job_trace *find_straggler(const struct job *job, int64_t number, int64_t min_ns)
{
    const struct job_trace *traces = job->traces.items;
    const struct job_trace *straggler = stragglers_worst(traces, job->traces.count, number, min_ns);
    return straggler
               ? straggler
               : stragglers_worst(traces, job->traces.count, saturating_add(number, 1), min_ns);
}

static void explain(struct finding *finding, const struct job *job, const struct step_time *step)
{
    const struct job_trace *straggler =
        job->has_ranks ? find_straggler(job, step->number, finding->cost_ns / 2) : NULL;
    if (straggler)
        finding_say(finding, " The delay came from rank %" PRId64 ".", straggler->info.report.rank);
    if (keeps_gpu_busy(finding->trace, step)) {
        finding_say(finding, " The GPU has more work in it: compare its --by operator, after "
                             "convert --steps, with another step's.");
        return;
    }
    struct culprit culprit = find_culprit(job, finding->trace, step);
    if (!culprit.trace || culprit.extra.time_ns < finding->cost_ns / MIN_PART ||
        culprit.extra.cause == CAUSE_UNKNOWN)
        return;
    if (job->has_ranks)
        finding_say(finding, " On rank %" PRId64 ",", culprit.trace->info.report.rank);
    finding_say(finding, " %s more than usual is ",
                duration_text(MIN(culprit.extra.time_ns, finding->cost_ns)).text);
    struct selection selection = selection_of(culprit.extra.cause);
    selection.step = culprit.step;
    const struct job_trace *slowest = finding->trace;
    finding->trace = culprit.trace;
    finding_explain(finding, selection, culprit.extra.frame);
    finding->trace = slowest;
}

int find_slow_step(struct job *job)
{
    struct finding worst = {.kind = FINDING_SLOW_STEP};
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct job_trace *trace = &job->traces.items[at];
        const struct step_spread *spread = &trace->summary.spread;
        int64_t excess_ns = slowest_step(&trace->summary).excess_ns;
        if (is_slow(trace, excess_ns) &&
            (worst.traces++ == 0 || share_of(excess_ns, spread->total_ns) > worst.share)) {
            worst.trace = trace;
            finding_set_cost(&worst, excess_ns, spread->total_ns);
        }
    }
    if (worst.traces == 0)
        return 0;
    const struct step_spread *spread = &worst.trace->summary.spread;
    const struct step_time *step = slowest_step(&worst.trace->summary).step;
    finding_say(&worst, "Step %" PRId64 " takes %s, %.1f times the median of %s.", step->number,
                duration_text(step->duration_ns).text,
                share_of(step->duration_ns, spread->median_ns),
                duration_text(spread->median_ns).text);
    explain(&worst, job, step);
    return finding_keep(job, &worst);
}
