#include "analysis/reduction.h"

#include "analysis/stragglers.h"
#include "model/outcome.h"

static int64_t within_range(int64_t value)
{
    return MIN(MAX(value, 0), MAX_SUMMARY_NUMBER);
}

/* False if there is no room for all of it, since a part would make the rank seem late. */
static bool add_step(struct rank_summary *reduced, const struct step_time *step,
                     const stay_list *stays)
{
    size_t count = reduced->stay_count;
    if (reduced->step_count == MAX_SUMMARY_STEPS)
        return false;
    ARRAY_EACH (stay, stays) {
        if (stay->step != step->number)
            continue;
        if (count == MAX_SUMMARY_STAYS)
            return false;
        reduced->stays[count++] = (struct summary_stay){
            stay->step, (int64_t)(stay->group & MAX_SUMMARY_NUMBER), within_range(stay->time_ns)};
    }
    reduced->stay_count = count;
    reduced->steps[reduced->step_count++] =
        (struct summary_step){step->number, within_range(step->communication_ns)};
    return true;
}

int rank_summary_make(struct rank_summary *reduced, const struct summary *summary)
{
    int64_t steps = (int64_t)summary->spread.count;
    *reduced = (struct rank_summary){
        .whole_steps = steps,
        .median_ns = within_range(summary->spread.median_ns),
        .longest_ns = within_range(summary->spread.longest_ns),
        .data_wait_ns = steps > 0 ? within_range(summary->data_wait_ns / steps) : 0,
        .communication_ns = steps > 0 ? within_range(summary->communication_ns / steps) : 0,
        .communicates_on_device = summary->model.gpu.communicates};
    stay_list stays = {0};
    int err = stragglers_add_stays(&stays, summary, 0);
    int64_t last = -1;
    ARRAY_EACH (step, &summary->steps) {
        if (!step->is_whole || step->number <= last || step->number > MAX_SUMMARY_NUMBER)
            continue;
        if (!add_step(reduced, step, &stays))
            break;
        last = step->number;
    }
    free(stays.items);
    return err;
}

/* Sets what stragglers_compare reads, with one call standing for all of a group's in a step. */
static int expand(struct summary *summary, const struct rank_summary *reduced)
{
    for (size_t at = 0; at < reduced->step_count; at++) {
        struct step_time *step = ARRAY_PUSH(&summary->steps);
        if (!step)
            return -ENOMEM;
        *step = (struct step_time){reduced->steps[at].number, .is_whole = true,
                                   .communication_ns = reduced->steps[at].communication_ns};
    }
    for (size_t at = 0; at < reduced->stay_count; at++) {
        const struct summary_stay *stay = &reduced->stays[at];
        struct collective_call *call = ARRAY_PUSH(&summary->model.collectives);
        if (!call)
            return -ENOMEM;
        *call = (struct collective_call){
            {0, stay->time_ns}, .step = stay->step, .group = (uint64_t)stay->group};
    }
    return 0;
}

/* One that was cut short, or out of step, would leave no step that all have. */
static bool is_comparable(const struct reduced_rank *rank, size_t most_steps)
{
    return rank->summary && rank->summary->stay_count > 0 &&
           !report_has_code_of(rank->report, REASON_OUT_OF_STEP) &&
           (rank->report->outcome == SIDETRACE_OUTCOME_COMPLETE ||
            rank->summary->step_count == most_steps);
}

static int find_late(struct reduction *reduction)
{
    struct reduced_rank *end = reduction->ranks + reduction->count;
    struct job_trace *traces = calloc(reduction->count, sizeof *traces);
    if (!traces)
        return -ENOMEM;
    size_t most_steps = 0;
    size_t count = 0;
    int err = 0;
    for (struct reduced_rank *rank = reduction->ranks; rank < end; rank++)
        most_steps = MAX(most_steps, rank->summary ? rank->summary->step_count : 0);
    for (struct reduced_rank *rank = reduction->ranks; rank < end; rank++)
        if (is_comparable(rank, most_steps) && expand(&traces[count++].summary, rank->summary) != 0)
            err = -ENOMEM;
    if (err == 0 && count > 1)
        err = stragglers_compare(traces, count, &reduction->compared_steps);
    struct job_trace *trace = traces;
    for (struct reduced_rank *rank = reduction->ranks; rank < end; rank++) {
        if (!is_comparable(rank, most_steps))
            continue;
        rank->lateness = trace->lateness;
        rank->steps = trace->summary.steps;
        rank->stands_out[STANDOUT_LATE] =
            delay_matters(rank->lateness.usual_late_ns, rank->summary->median_ns,
                          rank->summary->communicates_on_device);
        free(trace++->summary.model.collectives.items);
    }
    free(traces);
    return err;
}

static int find_slow(struct reduction *reduction)
{
    struct reduced_rank *end = reduction->ranks + reduction->count;
    int64_t *medians = calloc(reduction->count, sizeof *medians);
    size_t count = 0;
    if (!medians)
        return -ENOMEM;
    for (struct reduced_rank *rank = reduction->ranks; rank < end; rank++)
        if (reduced_rank_has_steps(rank))
            medians[count++] = rank->summary->median_ns;
    sort_integers(medians, count);
    /* The lower of the middle two, so that one of two ranks can be slow. */
    reduction->median_ns = count > 0 ? medians[(count - 1) / 2] : 0;
    free(medians);
    for (struct reduced_rank *rank = reduction->ranks; rank < end; rank++)
        rank->stands_out[STANDOUT_SLOW] =
            reduced_rank_has_steps(rank) &&
            delay_matters(rank->summary->median_ns - reduction->median_ns, reduction->median_ns,
                          rank->summary->communicates_on_device);
    return 0;
}

int reduction_compare(struct reduction *reduction)
{
    if (reduction->count == 0)
        return 0;
    for (size_t at = 0; at < reduction->count; at++)
        reduction->ranks[at].stands_out[STANDOUT_FAILED] =
            reduction->ranks[at].report->outcome != SIDETRACE_OUTCOME_COMPLETE;
    int err = find_slow(reduction);
    return err ? err : find_late(reduction);
}

/* Of those that were cut short, the first to go is the likeliest cause. */
static int64_t gravity_of(const struct reduced_rank *rank, enum standout kind)
{
    return kind == STANDOUT_LATE   ? rank->lateness.late_ns
           : kind == STANDOUT_SLOW ? rank->summary->median_ns
                                   : -rank->summary->whole_steps;
}

static bool is_among(size_t position, const size_t *positions, size_t count)
{
    while (count > 0 && positions[count - 1] != position)
        count--;
    return count > 0;
}

size_t reduction_worst(const struct reduction *reduction, size_t *positions, size_t most)
{
    size_t count = 0;
    for (size_t turn = 0; turn < most * STANDOUT_KINDS && count < most; turn++) {
        enum standout kind = (enum standout)(turn % STANDOUT_KINDS);
        const struct reduced_rank *worst = NULL;
        for (size_t at = 0; at < reduction->count; at++) {
            const struct reduced_rank *rank = &reduction->ranks[at];
            if (rank->summary && rank->stands_out[kind] && !is_among(at, positions, count) &&
                (!worst || gravity_of(rank, kind) > gravity_of(worst, kind)))
                worst = rank;
        }
        if (worst)
            positions[count++] = (size_t)(worst - reduction->ranks);
    }
    return count;
}

size_t reduction_typical(const struct reduction *reduction)
{
    size_t typical = SIZE_MAX;
    int64_t least_ns = INT64_MAX;
    for (size_t at = 0; at < reduction->count; at++) {
        const struct reduced_rank *rank = &reduction->ranks[at];
        if (!rank->summary || reduced_rank_stands_out(rank))
            continue;
        int64_t distance_ns = llabs(rank->summary->median_ns - reduction->median_ns);
        typical = distance_ns < least_ns ? at : typical;
        least_ns = MIN(least_ns, distance_ns);
    }
    return typical;
}

static void apply_to_trace(const struct reduced_rank *rank, struct job_trace *trace)
{
    trace->lateness = rank->lateness;
    ARRAY_EACH (step, &trace->summary.steps) {
        const struct step_time *compared = steps_find_whole(&rank->steps, step->number);
        step->lead_ns = compared ? compared->lead_ns : 0;
    }
}

void reduction_apply(const struct reduction *reduction, struct job *job)
{
    if (!job->has_ranks)
        return;
    job->compared_steps = reduction->compared_steps;
    ARRAY_EACH (trace, &job->traces)
        for (size_t at = 0; at < reduction->count; at++)
            if (reduction->ranks[at].report->rank == trace->info.report.rank &&
                reduction->ranks[at].report->pid == trace->info.report.pid)
                apply_to_trace(&reduction->ranks[at], trace);
}

void reduction_free(struct reduction *reduction)
{
    for (size_t at = 0; at < reduction->count; at++)
        free(reduction->ranks[at].steps.items);
    free(reduction->ranks);
    *reduction = (struct reduction){0};
}
