#include "findings/findings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "analysis/duration_text.h"
#include "analysis/stragglers.h"

#define LATE_SHARE 0.1
#define DATA_WAIT_SHARE 0.2
#define STARVED_GPU_IDLE_SHARE 0.1
#define IDLE_SHARE 0.3
#define COMMUNICATION_SHARE 0.2
#define MEMORY_SHARE 0.1

/* A busy host holds any thread up for a few of the scheduler's time slices. */
#define MIN_HOST_DELAY (10 * MILLISECOND)
#define MIN_DEVICE_DELAY MILLISECOND
#define MIN_STEP_EXCESS (50 * MILLISECOND)
#define MIN_DATA_WAIT (5 * MILLISECOND)

enum { MAX_SLOW_RANKS = 3, STEPS_FOR_A_NORM = 3, SLOW_STEP_FACTOR = 2 };

/* Whether the trace shows it. If so, it sets the finding's cost, share and text. */
typedef bool rule(const struct summary *summary, struct finding *finding);

PRINTF_LIKE(2) static void describe(struct finding *finding, const char *format, ...)
{
    size_t length = strlen(finding->text);
    va_list args;
    va_start(args, format);
    vsnprintf(finding->text + length, sizeof finding->text - length, format, args);
    va_end(args);
}

const char *finding_kind_name(enum finding_kind kind)
{
    static const char *const names[] = {
        [FINDING_SLOW_RANK] = "slow_rank",
        [FINDING_DATA_WAIT] = "data_wait",
        [FINDING_GPU_IDLE] = "gpu_idle",
        [FINDING_EXPOSED_COMMUNICATION] = "exposed_communication",
        [FINDING_MEMORY_COPIES] = "memory_copies",
        [FINDING_SLOW_STEP] = "slow_step",
    };
    return names[kind];
}

static void set_cost(struct finding *finding, int64_t cost_ns, int64_t of_ns)
{
    finding->cost_ns = cost_ns;
    finding->share = share_of(cost_ns, of_ns);
}

/* The longest wait is left out, since the start of an epoch is slow in any job. */
static bool waits_step_after_step(const struct summary *summary)
{
    const struct step_time *worst = NULL;
    for (size_t at = 0; at < summary->steps.count; at++) {
        const struct step_time *step = &summary->steps.items[at];
        if (step->is_whole && (!worst || step->data_wait_ns > worst->data_wait_ns))
            worst = step;
    }
    int64_t steps = (int64_t)MAX(summary->spread.count, 1);
    int64_t wait_ns = summary->data_wait_ns;
    int64_t time_ns = summary->measured_ns;
    if (worst && steps >= STEPS_FOR_A_NORM) {
        steps--;
        wait_ns -= worst->data_wait_ns;
        time_ns = saturating_subtract(time_ns, worst->duration_ns);
    }
    return wait_ns / steps >= MIN_DATA_WAIT && share_of(wait_ns, time_ns) >= DATA_WAIT_SHARE;
}

static bool waits_for_data(const struct summary *summary, struct finding *finding)
{
    const struct gpu_time *gpu = &summary->gpu;
    /* The host's wait costs nothing while the GPU has work queued. */
    if (gpu->devices > 0 && share_of(gpu->idle_ns, gpu->total_ns) < STARVED_GPU_IDLE_SHARE)
        return false;
    if (!waits_step_after_step(summary))
        return false;
    int64_t steps = (int64_t)MAX(summary->spread.count, 1);
    set_cost(finding, summary->data_wait_ns / steps, summary->measured_ns / steps);
    describe(finding,
             "The DataLoader is slow: waiting for data takes %s %s, %.0f%% of the time. More "
             "workers or less work for each sample would shorten it.",
             duration_text(finding->cost_ns).text, summary->spread.count > 0 ? "a step" : "in all",
             100 * finding->share);
    return true;
}

static bool leaves_gpu_idle(const struct summary *summary, struct finding *finding)
{
    set_cost(finding, summary->gpu.idle_ns, summary->gpu.total_ns);
    if (finding->share < IDLE_SHARE)
        return false;
    describe(finding,
             "The GPU is idle for %s of %s (%.0f%%). Look at what the host does in the gaps.",
             duration_text(finding->cost_ns).text, duration_text(summary->gpu.total_ns).text,
             100 * finding->share);
    return true;
}

static bool exposes_communication(const struct summary *summary, struct finding *finding)
{
    const struct gpu_time *gpu = &summary->gpu;
    set_cost(finding, gpu->communication_ns, gpu->total_ns);
    if (finding->share < COMMUNICATION_SHARE)
        return false;
    describe(finding,
             "The GPU communicates without computing for %s of %s (%.0f%%). Compute overlaps "
             "%.0f%% of the communication.",
             duration_text(finding->cost_ns).text, duration_text(gpu->total_ns).text,
             100 * finding->share, 100 * gpu_overlap_share(gpu));
    return true;
}

static bool copies_much(const struct summary *summary, struct finding *finding)
{
    set_cost(finding, summary->gpu.memory_ns, summary->gpu.total_ns);
    if (finding->share < MEMORY_SHARE)
        return false;
    describe(finding, "The GPU only copies or fills memory for %s of %s (%.0f%%).",
             duration_text(finding->cost_ns).text, duration_text(summary->gpu.total_ns).text,
             100 * finding->share);
    return true;
}

static bool has_slow_step(const struct summary *summary, struct finding *finding)
{
    const struct step_spread *spread = &summary->spread;
    int64_t excess_ns = saturating_subtract(spread->longest_ns, spread->median_ns);
    if (spread->count < STEPS_FOR_A_NORM || excess_ns < MIN_STEP_EXCESS ||
        share_of(spread->longest_ns, spread->median_ns) < SLOW_STEP_FACTOR)
        return false;
    const struct step_time *step = summary->steps.items;
    while (!step->is_whole || step->duration_ns != spread->longest_ns)
        step++;
    finding->step = step->number;
    set_cost(finding, excess_ns, spread->total_ns);
    describe(finding, "Step %" PRId64 " takes %s, %.1f times the median of %s.", step->number,
             duration_text(spread->longest_ns).text,
             share_of(spread->longest_ns, spread->median_ns),
             duration_text(spread->median_ns).text);
    return true;
}

static int keep(struct job *job, const struct finding *finding)
{
    struct finding *added = ARRAY_PUSH(&job->findings);
    if (!added)
        return -ENOMEM;
    *added = *finding;
    return 0;
}

static void say_where(struct finding *finding, const struct job *job, size_t affected)
{
    const char *noun = job->has_ranks ? "rank" : "trace";
    int64_t which =
        job->has_ranks ? finding->trace->info.report.rank : finding->trace - job->traces.items + 1;
    if (affected == 1)
        describe(finding, " Seen in %s %" PRId64 " only.", noun, which);
    else
        describe(finding, " Seen in %zu of %zu %ss; the figures are of %s %" PRId64 ".", affected,
                 job->traces.count, noun, noun, which);
}

static void blame_slow_step(struct finding *finding, const struct job *job)
{
    const struct job_trace *straggler =
        stragglers_worst(job->traces.items, job->traces.count, finding->step, finding->cost_ns / 2);
    /* A rank that stalls after a step's last collective holds the others up in the next. */
    if (!straggler)
        straggler = stragglers_worst(job->traces.items, job->traces.count,
                                     saturating_add(finding->step, 1), finding->cost_ns / 2);
    if (straggler)
        describe(finding, " The delay came from rank %" PRId64 ".", straggler->info.report.rank);
}

/* One finding stands for all the traces that show it. */
static int apply(struct job *job, enum finding_kind kind, rule *holds)
{
    struct finding worst = {0};
    size_t affected = 0;
    for (size_t at = 0; at < job->traces.count; at++) {
        struct finding finding = {.kind = kind, .trace = &job->traces.items[at]};
        if (holds(&finding.trace->summary, &finding) &&
            (affected++ == 0 || finding.share > worst.share))
            worst = finding;
    }
    if (affected == 0)
        return 0;
    if (job->traces.count > 1)
        say_where(&worst, job, affected);
    if (kind == FINDING_SLOW_STEP && job->has_ranks)
        blame_slow_step(&worst, job);
    return keep(job, &worst);
}

static bool holds_others_up(const struct job_trace *trace)
{
    const struct summary *summary = &trace->summary;
    int64_t late_ns = trace->lateness.usual_late_ns;
    return late_ns >= (summary->communicates_on_gpu ? MIN_DEVICE_DELAY : MIN_HOST_DELAY) &&
           share_of(late_ns, summary->spread.median_ns) >= LATE_SHARE;
}

static int costliest_first(const void *left, const void *right)
{
    return compare_integers(((const struct finding *)right)->cost_ns,
                            ((const struct finding *)left)->cost_ns);
}

static int name_slow_ranks(struct job *job)
{
    for (size_t at = 0; at < job->traces.count; at++) {
        const struct job_trace *trace = &job->traces.items[at];
        struct finding finding = {.kind = FINDING_SLOW_RANK, .trace = trace};
        if (!holds_others_up(trace))
            continue;
        set_cost(&finding, trace->lateness.late_ns, trace->summary.spread.mean_ns);
        describe(&finding,
                 "The other ranks wait for rank %" PRId64 ": it reaches the collectives %s after "
                 "them, %.0f%% of a step, and came last in %zu of %zu steps.",
                 trace->info.report.rank, duration_text(finding.cost_ns).text, 100 * finding.share,
                 trace->lateness.last_steps, job->compared_steps);
        if (keep(job, &finding) != 0)
            return -ENOMEM;
    }
    if (job->findings.count > 0)
        qsort(job->findings.items, job->findings.count, sizeof *job->findings.items,
              costliest_first);
    job->findings.count = MIN(job->findings.count, MAX_SLOW_RANKS);
    return 0;
}

int findings_draw(struct job *job)
{
    static rule *const rules[] = {
        [FINDING_DATA_WAIT] = waits_for_data,
        [FINDING_GPU_IDLE] = leaves_gpu_idle,
        [FINDING_EXPOSED_COMMUNICATION] = exposes_communication,
        [FINDING_MEMORY_COPIES] = copies_much,
        [FINDING_SLOW_STEP] = has_slow_step,
    };
    int err = name_slow_ranks(job);
    for (enum finding_kind kind = FINDING_DATA_WAIT; err == 0 && kind < COUNT_OF(rules); kind++)
        err = apply(job, kind, rules[kind]);
    return err;
}
