/* Causes that take a good part of the training thread's steps. */
#include "findings/causes.h"
#include "findings/rules.h"

#define STARVED_GPU_IDLE_SHARE 0.1
/* Where no one line passes a rule's share, all together must pass it this many times. */
enum { SPREAD_FACTOR = 2 };

static const struct rule {
    enum finding_kind kind;
    enum cause cause;
    double min_share;
    int64_t min_ns; /* a step */
    bool
        counts_worst_step; /* else it is left out, since the start of an epoch is slow in any job */
    bool goes_by_line;
    unsigned overheads; /* a bit for each; if there are any, they count in place of the cause */
} rules[] = {
    {FINDING_PYTHON_TIME, CAUSE_PYTHON, 0.15, 4 * MILLISECOND, .goes_by_line = true},
    {FINDING_WAITING, CAUSE_WAIT, 0.15, 4 * MILLISECOND, .goes_by_line = true},
    {FINDING_DATA_WAIT, CAUSE_DATA, 0.2, .min_ns = 5 * MILLISECOND},
    {FINDING_GIL, CAUSE_GIL, 0.15, .min_ns = 4 * MILLISECOND},
    {FINDING_DESCHEDULED, CAUSE_CPU, 0.3, .min_ns = 5 * MILLISECOND},
    {FINDING_GARBAGE_COLLECTION, CAUSE_GC, 0.1, 2 * MILLISECOND, .counts_worst_step = true},
    {FINDING_RECOMPILATION, CAUSE_COMPILE, 0.1, 2 * MILLISECOND, .counts_worst_step = true},
    {FINDING_OUTSIDE_MODEL, CAUSE_OPERATORS, 0.15, 4 * MILLISECOND, .goes_by_line = true,
     .overheads = 1U << OVERHEAD_OUTSIDE_MODEL | 1U << OVERHEAD_CONCAT},
    {FINDING_TENSOR_CREATION, CAUSE_OPERATORS, 0.15, 4 * MILLISECOND, .goes_by_line = true,
     .overheads = 1U << OVERHEAD_FILL},
    {FINDING_EVALUATION, CAUSE_OPERATORS, 0.15, 4 * MILLISECOND, .goes_by_line = true,
     .overheads = 1U << OVERHEAD_EVALUATION},
    {FINDING_ANOMALY_DETECTION, CAUSE_OPERATORS, 0.05, MILLISECOND,
     .overheads = 1U << OVERHEAD_TRACEBACK | 1U << OVERHEAD_NAN_CHECK},
};

static struct selection selection_of_rule(const struct rule *rule)
{
    return (struct selection){rule->overheads == 0, rule->cause, .overheads = rule->overheads};
}

struct tally {
    int64_t total_ns;
    int64_t worst_ns;
    int64_t worst_step_ns; /* that step's whole duration */
    size_t steps;          /* that have any */
};

/* Without a line, all those of the user's count. A framework's own add up to its usual overhead. */
static bool is_on_line(const struct slice *slice, uint64_t line_key)
{
    return slice->line &&
           (line_key != 0 ? slice->line->line_key == line_key : slice->line->is_users);
}

static struct tally tally_up(const struct rule *rule, const struct model *model,
                             const struct selection *selection)
{
    struct tally tally = {0};
    const struct step_time *step = NULL;
    int64_t in_step_ns = 0;
    for (size_t at = 0; at < model->slices.count; at++) {
        const struct slice *slice = &model->slices.items[at];
        if (!selection_has(selection, slice) ||
            (rule->goes_by_line && !is_on_line(slice, selection->line_key)))
            continue;
        tally.steps += slice->step != step;
        in_step_ns = saturating_add(slice->step == step ? in_step_ns : 0, slice->time_ns);
        step = slice->step;
        tally.total_ns = saturating_add(tally.total_ns, slice->time_ns);
        if (in_step_ns > tally.worst_ns) {
            tally.worst_ns = in_step_ns;
            tally.worst_step_ns = step->duration_ns;
        }
    }
    return tally;
}

static bool is_enough(const struct rule *rule, const struct summary *summary, struct tally tally,
                      int factor)
{
    int64_t steps = (int64_t)MAX(summary->spread.count, 1);
    int64_t measured_ns = summary->measured_ns;
    if (share_of(tally.total_ns, measured_ns) < factor * rule->min_share)
        return false;
    if (!rule->counts_worst_step && steps >= STEPS_FOR_A_NORM) {
        steps--;
        tally.total_ns -= tally.worst_ns;
        measured_ns = saturating_subtract(measured_ns, tally.worst_step_ns);
    }
    return tally.total_ns / steps >= factor * rule->min_ns &&
           share_of(tally.total_ns, measured_ns) >= factor * rule->min_share;
}

static struct finding begin_finding(const struct rule *rule, const struct job_trace *trace,
                                    struct tally tally)
{
    const struct summary *summary = &trace->summary;
    int64_t steps = (int64_t)MAX(summary->spread.count, 1);
    struct finding finding = {rule->kind, .trace = trace};
    finding_set_cost(&finding, tally.total_ns / steps, summary->measured_ns / steps);
    finding_say(&finding, "%s of %s (%.0f%%) is ", duration_text(finding.cost_ns).text,
                summary->spread.count == 0                     ? "the trace"
                : summary->spread.count == 1                   ? "the step"
                : 4 * tally.steps >= 3 * summary->spread.count ? "each step"
                                                               : "the mean step",
                100 * finding.share);
    return finding;
}

/* A line's slow Python is reported together with its operators. */
static int keep_unless_said(struct job *job, const struct finding *finding)
{
    ARRAY_EACH (other, &job->findings)
        if (finding->kind == FINDING_OUTSIDE_MODEL && other->kind == FINDING_PYTHON_TIME &&
            other->place.line == finding->place.line &&
            text_equals(other->place.file, finding->place.file))
            return 0;
    return finding_merge(job, finding);
}

/* `is_spread` if no one line passes the rule, and not if one does but lacks samples. */
static int apply_to_all(struct job *job, const struct job_trace *trace, const struct rule *rule,
                        bool is_spread)
{
    struct selection selection = selection_of_rule(rule);
    struct tally tally = tally_up(rule, &trace->summary.model, &selection);
    if (!is_enough(rule, &trace->summary, tally, is_spread ? SPREAD_FACTOR : 1))
        return 0;
    struct finding finding = begin_finding(rule, trace, tally);
    struct finding spread = finding;
    finding_explain(&finding, selection, NULL);
    if (is_spread && !finding.lacks_samples) {
        finding = spread;
        finding_say(&finding, "spread over lines that each cost less. The largest is ");
        finding_explain(&finding, selection, NULL);
    }
    /* Only samples show that an operator is outside the model, or in its forward pass. */
    if (finding.lacks_samples && rule->overheads != 0)
        return 0;
    return keep_unless_said(job, &finding);
}

static int apply_by_line(struct job *job, const struct job_trace *trace, const struct rule *rule)
{
    enum { MAX_LINES = 3 };
    struct selection selection = selection_of_rule(rule);
    struct view_table lines = {0};
    const slice_list *slices = &trace->summary.model.slices;
    ARRAY_EACH (slice, slices)
        if (slice->line && selection_has(&selection, slice))
            view_add_time(&lines, slice->line->line_key, slice->line, slice->time_ns);
    view_finish(&lines, VIEW_LINE);
    int err = lines.has_failed ? -ENOMEM : 0;
    bool has_found = false;
    struct finding vague = {0}; /* of the longest line that has too few samples */
    for (size_t at = 0; err == 0 && at < MIN(lines.rows.count, MAX_LINES); at++) {
        selection.line_key = lines.rows.items[at].key;
        struct tally tally = tally_up(rule, &trace->summary.model, &selection);
        if (!is_enough(rule, &trace->summary, tally, 1))
            continue;
        struct finding finding = begin_finding(rule, trace, tally);
        finding_explain(&finding, selection, lines.rows.items[at].frame);
        if (finding.lacks_samples && finding.place.file.length == 0) {
            vague = vague.lacks_samples ? vague : finding;
            continue;
        }
        err = keep_unless_said(job, &finding);
        has_found = true;
    }
    view_free(&lines);
    if (err == 0 && !has_found)
        return apply_to_all(job, trace, rule, !vague.lacks_samples);
    return err == 0 && vague.lacks_samples && rule->overheads == 0 ? finding_merge(job, &vague)
                                                                   : err;
}

static bool has_recompiled(const struct model *model)
{
    for (size_t at = 0; at < model->compilations.count; at++)
        if (model->compilations.items[at].is_repeated)
            return true;
    return false;
}

static bool lacks_xla_events(const struct sidetrace_report *report)
{
    for (size_t at = 0; at < MIN(report->source_count, COUNT_OF(report->sources)); at++)
        if (strcmp(report->sources[at].name, XLA_SOURCE) == 0)
            return report->sources[at].status == SIDETRACE_STATUS_ERROR;
    return false;
}

/* The host's time costs nothing while the GPU has work queued. */
static bool is_hidden_by_gpu(const struct rule *rule, const struct gpu_time *gpu)
{
    int64_t idle_ns = rule->cause == CAUSE_CPU || rule->overheads != 0
                          ? gpu->idle_ns
                          : gpu->idle_by_cause_ns[rule->cause];
    return gpu->devices > 0 && share_of(idle_ns, gpu->total_ns) < STARVED_GPU_IDLE_SHARE;
}

static bool applies(const struct rule *rule, const struct job_trace *trace)
{
    const struct summary *summary = &trace->summary;
    if (is_hidden_by_gpu(rule, &summary->model.gpu))
        return false;
    /* Without operators all is Python, and without steps a program may rightly be waiting. */
    if (rule->goes_by_line &&
        (!summary->model.has_operators || lacks_xla_events(&trace->info.report)))
        return false;
    if (rule->kind == FINDING_ANOMALY_DETECTION)
        return selection_time_ns(&(struct selection){.overheads = 1U << OVERHEAD_TRACEBACK},
                                 &summary->model) > 0;
    /* Beside an accelerator, an operator's time on the host may be a wait for earlier work. */
    if (rule->overheads != 0)
        return summary->spread.count > 0 && summary->model.gpu.devices == 0 &&
               summary->devices.count == 0 && summary->model.framework == FRAMEWORK_PYTORCH;
    if (rule->cause == CAUSE_WAIT)
        return summary->spread.count > 0;
    return rule->cause != CAUSE_COMPILE || has_recompiled(&summary->model);
}

int find_lost_time(struct job *job, const struct job_trace *trace)
{
    int err = 0;
    for (const struct rule *rule = rules; err == 0 && rule < rules + COUNT_OF(rules); rule++)
        if (applies(rule, trace))
            err = rule->goes_by_line ? apply_by_line(job, trace, rule)
                                     : apply_to_all(job, trace, rule, false);
    return err;
}
