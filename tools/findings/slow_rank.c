/* The ranks that the others wait for, and what they do that the others do not. */
#include <inttypes.h>

#include "analysis/extra_time.h"
#include "analysis/stragglers.h"
#include "findings/causes.h"
#include "findings/rules.h"

enum { MAX_SLOW_RANKS = 3 };
/* A cause is named if it explains one part in so many of the lateness. */
enum { MIN_PART = 5 };

static bool holds_others_up(const struct job_trace *trace)
{
    const struct summary *summary = &trace->summary;
    return delay_matters(trace->lateness.usual_late_ns, summary->spread.median_ns,
                         summary->model.gpu.communicates);
}

static void describe(struct finding *finding, const struct job *job, const struct baseline *others)
{
    const struct job_trace *trace = finding->trace;
    finding_say(finding,
                "The other ranks wait for rank %" PRId64 ": it reaches the collectives %s after "
                "them, %.0f%% of a step, and came last in %zu of %zu steps.",
                trace->info.report.rank, duration_text(finding->cost_ns).text, 100 * finding->share,
                trace->lateness.last_steps, job->compared_steps);
    struct extra_time extra =
        baseline_compare(others, &trace->summary.model, NULL, trace->summary.spread.count);
    if (extra.time_ns < finding->cost_ns / MIN_PART || extra.cause == CAUSE_UNKNOWN)
        return;
    finding_say(finding, " There, %s more of each step is ", duration_text(extra.time_ns).text);
    finding_explain(finding, selection_of(extra.cause), extra.frame);
}

static int costliest_first(const void *left, const void *right)
{
    return compare_integers(((const struct finding *)right)->cost_ns,
                            ((const struct finding *)left)->cost_ns);
}

int find_slow_ranks(struct job *job)
{
    size_t first = job->findings.count;
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct job_trace *trace = &job->traces.items[at];
        struct finding finding = {FINDING_SLOW_RANK, .trace = trace};
        finding_set_cost(&finding, trace->lateness.late_ns, trace->summary.spread.mean_ns);
        if (holds_others_up(trace) && finding_keep(job, &finding) != 0)
            return -ENOMEM;
    }
    if (job->findings.count == first)
        return 0;
    qsort(job->findings.items + first, job->findings.count - first, sizeof *job->findings.items,
          costliest_first);
    job->findings.count = MIN(job->findings.count, first + MAX_SLOW_RANKS);
    struct baseline others = {0};
    for (size_t at = 0; at < job->traces.count; at++)
        if (!holds_others_up(&job->traces.items[at]))
            baseline_add(&others, &job->traces.items[at].summary.model, NEVER, NULL);
    for (size_t at = first; at < job->findings.count; at++)
        describe(&job->findings.items[at], job, &others);
    baseline_free(&others);
    return 0;
}
