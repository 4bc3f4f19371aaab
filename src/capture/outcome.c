#include "capture/outcome.h"

#include <inttypes.h>

#include "model/report.h"

#define HOW_TO_STEP "Steps are counted from a PyTorch optimizer or from calls of sidetrace's step; "

static void settle_start_error(struct sidetrace_report *report, const struct error *error)
{
    enum sidetrace_outcome outcome = report->stage == SIDETRACE_STAGE_PENDING
                                         ? SIDETRACE_OUTCOME_REJECTED
                                         : SIDETRACE_OUTCOME_FAILED;
    switch (-error->code) {
    case ENOMEM:
    case EAGAIN:
    case EMFILE:
    case ENFILE:
        report_set_outcome(report, outcome, report->stage, "resources",
                           "The job is short of resources: %s. Raise its limits and ask again.",
                           error->text);
        break;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EIO:
    case ESTALE:
        report_set_outcome(report, outcome, report->stage, "io",
                           "output: %s. Make room, or choose another output.", error->text);
        break;
    default:
        report_set_outcome(report, outcome, report->stage, "invalid",
                           "output: %s. Choose a place that the job can write to.", error->text);
    }
}

static void settle_missed_start(struct sidetrace_report *report, const struct window *window)
{
    const struct schedule *schedule = &window->schedule;
    const char *sources = schedule->is_ready ? "" : ", before its sources were ready";
    if (schedule->request.start_step != SIDETRACE_UNSET)
        report_set_outcome(
            report, SIDETRACE_OUTCOME_REJECTED, schedule_last_stage(schedule), "missed_start",
            "start_step: step %" PRId64 " was asked for, but the job had reached step %" PRId64
            "%s. Ask for a later step.",
            schedule->request.start_step, window->last_moment.step, sources);
    else
        report_set_outcome(
            report, SIDETRACE_OUTCOME_REJECTED, schedule_last_stage(schedule), "missed_start",
            "start_at: that time had passed when the job could start. Ask for a later time.");
}

static bool settle_limits(struct sidetrace_report *report, const struct capture_facts *facts)
{
    const struct schedule *schedule = &facts->window.schedule;
    enum sidetrace_stage stage = schedule_last_stage(schedule);
    if (facts->journal_error != 0)
        report_set_outcome(report, SIDETRACE_OUTCOME_TRUNCATED, stage,
                           facts->journal_error == -ENOMEM ? "resources" : "io",
                           "The journal could not be written: %s. The trace holds what came "
                           "before; make room, or choose another output.",
                           strerror(-facts->journal_error));
    else if (facts->journal_is_full)
        report_set_outcome(report, SIDETRACE_OUTCOME_TRUNCATED, stage, "max_size",
                           "The journal reached max_size (%" PRId64
                           " bytes). Raise it, or record fewer steps or activities.",
                           schedule->request.max_size);
    else if (facts->dryness != POOL_NOT_DRY)
        report_set_outcome(report, SIDETRACE_OUTCOME_TRUNCATED,
                           facts->dryness == POOL_DRY_IN_WARMUP ? SIDETRACE_STAGE_WARMUP : stage,
                           "buffer_full",
                           "The buffer filled: events came faster than they could be saved, or "
                           "from too many threads, for buffer_size (%" PRId64
                           " bytes). Raise it, record fewer activities, or write to a faster disk.",
                           schedule->request.buffer_size);
    return report->outcome != SIDETRACE_OUTCOME_RUNNING;
}

/* For a window that did not run to the end that was asked for. */
static bool settle_early_end(struct sidetrace_report *report, const struct window *window)
{
    const struct schedule *schedule = &window->schedule;
    enum sidetrace_stage stage = schedule_last_stage(schedule);
    enum sidetrace_outcome outcome =
        stage == SIDETRACE_STAGE_PENDING ? SIDETRACE_OUTCOME_REJECTED : SIDETRACE_OUTCOME_TRUNCATED;
    bool is_bounded = schedule->request.steps > 0 || schedule->request.duration_ns > 0;
    bool never_stepped = stage == SIDETRACE_STAGE_PENDING &&
                         request_starts_at_a_step(&schedule->request) &&
                         !window->last_moment.has_stepped;
    const char *what = schedule->end == END_EXIT ? "The job exited" : "The capture was stopped";
    const char *reason = schedule->end == END_EXIT ? "exit" : "stopped";
    if (schedule->end == END_NO_STEPS)
        report_set_outcome(report, outcome, stage, "no_steps",
                           "No step ended for %.1f s. " HOW_TO_STEP
                           "capture by duration, or raise step_timeout.",
                           (double)(schedule->entered_ns[WINDOW_CLOSED] -
                                    MAX(schedule->quiet_since_ns, schedule->earliest_ns)) /
                               SECOND);
    else if (never_stepped)
        report_set_outcome(
            report, outcome, stage, "no_steps",
            "%s before any step ended. " HOW_TO_STEP "without either, capture by duration.", what);
    else if (stage != SIDETRACE_STAGE_COLLECT)
        report_set_outcome(report, outcome, stage, reason,
                           "%s before the window opened, so nothing was recorded. Ask earlier, or "
                           "wait for the collect stage.",
                           what);
    else if (schedule->end == END_EXIT || (schedule->end == END_STOPPED && is_bounded))
        report_set_outcome(
            report, outcome, stage, reason,
            "%s before the window ended. The trace holds what was recorded until then.", what);
    return report->outcome != SIDETRACE_OUTCOME_RUNNING;
}

static bool settle_shortfall(struct sidetrace_report *report, enum shortfall shortfall)
{
    if (shortfall == SHORT_OF_RING)
        report_set_outcome(report, SIDETRACE_OUTCOME_TRUNCATED, SIDETRACE_STAGE_COLLECT,
                           "ring_short",
                           "The ring reached back only %.3f s. Raise its size, or record fewer "
                           "activities.",
                           (double)report->reach_ns / SECOND);
    else if (shortfall == SHORT_OF_STEPS)
        report_set_outcome(
            report, SIDETRACE_OUTCOME_TRUNCATED, SIDETRACE_STAGE_COLLECT, "no_steps",
            "The ring holds none of those steps, so the trace has all that it holds.");
    return shortfall != SHORT_OF_NOTHING;
}

static bool settle_losses(struct sidetrace_report *report, enum sidetrace_stage source_error_stage)
{
    for (const struct sidetrace_source_report *source = report->sources;
         source < report->sources + report->source_count; source++) {
        if (source->status == SIDETRACE_STATUS_ERROR) {
            struct sidetrace_source_report failed = *source;
            report_set_outcome(report, SIDETRACE_OUTCOME_PARTIAL, source_error_stage,
                               "source_failed", "Events from the source %s are missing. %s",
                               failed.name, failed.message);
            return true;
        }
    }
    if (report->dropped > 0)
        report_set_outcome(report, SIDETRACE_OUTCOME_PARTIAL, SIDETRACE_STAGE_COLLECT, "dropped",
                           "%" PRId64
                           " events were dropped: each had no valid name, was too large, or "
                           "interrupted another on its thread. Shorten names and arguments.",
                           report->dropped);
    return report->dropped > 0;
}

void outcome_settle_whole(struct sidetrace_report *report, enum sidetrace_stage source_error_stage)
{
    if (settle_losses(report, source_error_stage))
        return;
    report->outcome = SIDETRACE_OUTCOME_COMPLETE;
    report_enter_stage(report, SIDETRACE_STAGE_DONE);
}

void outcome_settle(struct sidetrace_report *report, const struct capture_facts *facts)
{
    const struct schedule *schedule = &facts->window.schedule;
    enum sidetrace_stage stage = schedule_last_stage(schedule);
    if (facts->start_error.code != 0) {
        settle_start_error(report, &facts->start_error);
    } else if (schedule->end == END_MISSED_START) {
        settle_missed_start(report, &facts->window);
    } else if (schedule->end == END_CANCELLED ||
               (facts->is_cancelled && stage != SIDETRACE_STAGE_PENDING)) {
        report_set_outcome(report, SIDETRACE_OUTCOME_CANCELLED, report->stage, "cancelled",
                           "The capture was cancelled and its trace discarded.");
    } else if (!settle_limits(report, facts) && !settle_early_end(report, &facts->window) &&
               !settle_shortfall(report, facts->shortfall)) {
        outcome_settle_whole(report, facts->source_error_stage);
    }
    /* A trace embeds its report as it stood before the write stage. */
    if (outcome_has_trace(report->outcome))
        report->stages[SIDETRACE_STAGE_WRITE] = (struct sidetrace_stage_report){0};
}
