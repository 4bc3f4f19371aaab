/* A training thread that waits for each step's result before it queues the next. */
#include "findings/causes.h"
#include "findings/rules.h"

#define MIN_WAIT_SHARE 0.05

static size_t steps_that_wait(const struct model *model)
{
    size_t steps = 0;
    const struct step_time *step = NULL;
    for (size_t at = 0; at < model->slices.count; at++) {
        const struct slice *slice = &model->slices.items[at];
        if (slice->cause == CAUSE_SYNC && slice->step != step) {
            step = slice->step;
            steps++;
        }
    }
    return steps;
}

/* The wait itself costs nothing, since XLA works. What it costs is XLA's idle time after it. */
int find_host_sync(struct job *job, const struct job_trace *trace)
{
    const struct summary *summary = &trace->summary;
    const struct model *model = &summary->model;
    int64_t steps = (int64_t)summary->spread.count;
    if (steps < 2 || 10 * (int64_t)steps_that_wait(model) < 9 * steps)
        return 0;
    struct selection selection = selection_of(CAUSE_SYNC);
    int64_t wait_ns = selection_time_ns(&selection, model);
    if (share_of(wait_ns, summary->measured_ns) < MIN_WAIT_SHARE)
        return 0;
    int64_t idle_ns = saturating_subtract(summary->measured_ns, model->xla_work_ns);
    struct finding finding = {FINDING_HOST_SYNC, .trace = trace};
    finding_set_cost(&finding, MAX(MIN(wait_ns, idle_ns), 0) / steps, summary->measured_ns / steps);
    finding_say(&finding, "Up to %s of each step (%.0f%%) is ", duration_text(finding.cost_ns).text,
                100 * finding.share);
    finding_explain(&finding, selection, NULL);
    finding_say(&finding, " XLA then idles until the next step is queued. Read results less often, "
                          "or a step later.");
    return finding_merge(job, &finding);
}
