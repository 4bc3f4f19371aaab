#include "analysis/idle.h"

/* A runtime call, or an operator's own time, that is far longer than a launch. */
#define SLOW_CALL_NS (200 * MICROSECOND)
#define SLOW_OPERATOR_NS MILLISECOND

struct explainer {
    struct view_table *gaps;
    struct gpu_time *time;
    struct host *host;
    int64_t step_ns; /* the mean, or NEVER */

    /* A host that had not waited for the device would be so far ahead, which would have hidden that
     * much of the idle time after the wait. */
    size_t waits_seen;
    const struct device_wait *wait;
    int64_t lost_lead_ns;
};

struct text idle_cause_name(enum idle_cause cause)
{
    static const char *const names[IDLE_CAUSES] = {
        "launch",          "sync",    "runtime_call",
        "operator",        "python",  "data",
        "waiting",         "gil",     "garbage_collection",
        "descheduled",     "compile", "collective",
        "between_kernels", "queued",  "unknown"};
    return text_of(names[cause]);
}

static struct text name_of(const struct label *label)
{
    return label ? *label->name : TEXT("");
}

/* `wait` is that of the span, if it is one. */
static void add_gap(struct explainer *explainer, enum idle_cause cause, uint32_t span,
                    const struct device_wait *wait, const struct frame *stack, int64_t time_ns)
{
    const struct linked_spans *linked = explainer->host->linked;
    uint32_t called = host_operator_of(explainer->host, span);
    bool names_call = span != called && (wait || cause == IDLE_RUNTIME_CALL);
    const struct label *labels[DETAILS] = {
        [DETAIL_OPERATOR] = called != NO_SPAN ? linked_label(linked, called) : NULL,
        [DETAIL_CALL] = names_call ? linked_label(linked, span) : NULL,
        [DETAIL_COPY] =
            wait && wait->copy != NO_LABEL ? &linked->labels->all.items[wait->copy] : NULL};
    const struct frame *line = stack ? stack->shown : NULL;
    uint64_t key = hash_add(cause, line ? (int64_t)line->line_key : 0);
    for (size_t at = DETAIL_OPERATOR; at < DETAILS; at++)
        key = hash_add(key, labels[at] ? (int64_t)labels[at]->name_key : 0);
    struct view_row *row = view_add_time(explainer->gaps, key, line, time_ns);
    if (row && !row->name.bytes) {
        row->name = idle_cause_name(cause);
        for (size_t at = 0; at < DETAILS; at++)
            row->details[at] = name_of(labels[at]);
    }
    if (row && wait)
        add_to(&row->figures[FIGURE_BLOCKED_NS], time_ns);
}

static const struct device_wait *wait_of(const struct host *host, uint32_t span)
{
    return span != NO_SPAN && linked_label(host->linked, span)->kind == CALL_VENDOR
               ? host_wait_of(host, span)
               : NULL;
}

static enum idle_cause cause_of(const struct host *host, const struct host_activity *activity)
{
    static const enum idle_cause own_causes[CAUSES] = {
        [CAUSE_WAIT] = IDLE_WAITING,   [CAUSE_DATA] = IDLE_DATA, [CAUSE_GIL] = IDLE_GIL,
        [CAUSE_GC] = IDLE_GC,          [CAUSE_CPU] = IDLE_CPU,   [CAUSE_SYNC] = IDLE_SYNC,
        [CAUSE_COMPILE] = IDLE_COMPILE};
    const struct linked_spans *linked = host->linked;
    const struct label *label =
        activity->span != NO_SPAN ? linked_label(linked, activity->span) : NULL;
    enum cause cause = activity->moment.cause;
    if (own_causes[cause] != IDLE_LAUNCH)
        return own_causes[cause];
    if (label && label->kind == CALL_VENDOR)
        return !(label->traits & TRAIT_FREES) && host_wait_of(host, activity->span) ? IDLE_SYNC
               : interval_length(linked->spans.all.items[activity->span].time) >= SLOW_CALL_NS
                   ? IDLE_RUNTIME_CALL
                   : IDLE_LAUNCH;
    bool is_in_operator = label && label->kind != CALL_ANNOTATION;
    bool is_slow = is_in_operator && activity->stretch_ns >= SLOW_OPERATOR_NS;
    if (cause == CAUSE_COLLECTIVE && (is_slow || !is_in_operator))
        return activity->moment.is_between_operators ? IDLE_LAUNCH : IDLE_COLLECTIVE;
    if (is_slow && cause != CAUSE_PYTHON)
        return label->kind == CALL_XLA_HOST ? IDLE_RUNTIME_CALL : IDLE_OPERATOR;
    if (cause == CAUSE_OPERATORS || cause == CAUSE_COLLECTIVE ||
        activity->moment.is_between_operators || (is_in_operator && cause != CAUSE_PYTHON))
        return IDLE_LAUNCH;
    return activity->moment.stack || linked->labels->has_operators ? IDLE_PYTHON : IDLE_UNKNOWN;
}

/* Gives how much of the time, from its start, the host's last long wait is to blame for. */
static int64_t blame_on_wait(struct explainer *explainer, struct interval time)
{
    struct host *host = explainer->host;
    for (; explainer->waits_seen < host->waits.count; explainer->waits_seen++) {
        const struct device_wait *wait = &host->waits.items[explainer->waits_seen];
        if (wait->time.end_ns > time.start_ns)
            break;
        bool has_expired = explainer->wait &&
                           saturating_subtract(wait->time.end_ns, explainer->wait->time.end_ns) >
                               explainer->step_ns / 2;
        if (has_expired || interval_length(wait->time) > explainer->lost_lead_ns) {
            explainer->wait = wait;
            explainer->lost_lead_ns = interval_length(wait->time);
        }
    }
    const struct device_wait *wait = explainer->wait;
    if (!wait || explainer->lost_lead_ns == 0 ||
        saturating_subtract(time.start_ns, wait->time.end_ns) > explainer->step_ns)
        return 0;
    int64_t blamed_ns = MIN(interval_length(time), explainer->lost_lead_ns);
    explainer->lost_lead_ns -= blamed_ns;
    const struct thread *training = host->linked->training;
    int64_t middle_ns = midpoint(wait->time.start_ns, wait->time.end_ns);
    add_gap(explainer, IDLE_SYNC, wait->span, wait,
            training ? thread_stack_at(training, middle_ns) : NULL, blamed_ns);
    return blamed_ns;
}

static void explain_by_host(struct explainer *explainer, struct interval gap, uint32_t launch,
                            bool is_queued)
{
    struct host *host = explainer->host;
    while (gap.start_ns < gap.end_ns) {
        struct host_activity activity;
        host_activity_at(host, launch, gap, &activity);
        struct interval piece = {gap.start_ns, activity.until_ns};
        enum idle_cause cause = is_queued ? IDLE_QUEUED : cause_of(host, &activity);
        int64_t time_ns = interval_length(piece);
        if (!is_queued)
            add_to(&explainer->time->idle_by_cause_ns[activity.moment.cause], time_ns);
        if (cause == IDLE_LAUNCH || cause == IDLE_PYTHON || cause == IDLE_UNKNOWN)
            time_ns -= blame_on_wait(explainer, piece);
        if (time_ns > 0)
            add_gap(explainer, cause, activity.span, wait_of(host, activity.span),
                    activity.moment.stack, time_ns);
        gap.start_ns = piece.end_ns;
    }
}

/* `next` is the work that ends the gap, or NULL. Only the part inside the window is explained. */
static void explain_gap(struct explainer *explainer, struct interval gap, struct interval window,
                        const struct work *next)
{
    struct interval inside = interval_common(gap, window);
    if (inside.start_ns >= inside.end_ns)
        return;
    if (next && interval_length(gap) < USUAL_DELAY_NS &&
        (next->launched.start_ns <= gap.start_ns || next->launch == NO_SPAN)) {
        add_gap(explainer, IDLE_BETWEEN_KERNELS, NO_SPAN, NULL, NULL, interval_length(inside));
        return;
    }
    int64_t queued_ns = next && work_launch_delay_ns(next) >= USUAL_DELAY_NS
                            ? MIN(MAX(next->launched.end_ns, inside.start_ns), inside.end_ns)
                            : inside.end_ns;
    uint32_t launch = next ? next->launch : NO_SPAN;
    explain_by_host(explainer, (struct interval){inside.start_ns, queued_ns}, launch, false);
    explain_by_host(explainer, (struct interval){queued_ns, inside.end_ns}, launch, true);
}

static void explain_device(struct explainer *explainer, struct work_range device)
{
    struct interval own;
    interval_set windows = gpu_windows(explainer->host->linked, device, &own);
    int64_t busy_until_ns = INT64_MIN;
    for (size_t at = 0; at <= device.count; at++) {
        const struct work *next = at < device.count ? &device.items[at] : NULL;
        struct interval gap = {busy_until_ns, next ? next->time.start_ns : NEVER};
        for (size_t window = intervals_first_after(&windows, gap.start_ns);
             window < windows.count && windows.items[window].start_ns < gap.end_ns; window++)
            explain_gap(explainer, gap, windows.items[window], next);
        busy_until_ns = next ? MAX(busy_until_ns, next->time.end_ns) : NEVER;
    }
}

int idle_explain(struct view_table *gaps, struct gpu_time *time, struct host *host)
{
    const struct linked_spans *linked = host->linked;
    int64_t steps = 0;
    ARRAY_EACH (step, &linked->steps)
        steps += step->is_whole;
    int64_t step_ns = steps > 0 ? intervals_length(&linked->windows) / steps : NEVER;
    for (struct work_range device = {0}; device_work_next_device(&linked->work, &device);)
        explain_device(&(struct explainer){gaps, time, host, .step_ns = step_ns}, device);
    gaps->total_ns = time->total_ns;
    return gaps->has_failed ? -ENOMEM : 0;
}
