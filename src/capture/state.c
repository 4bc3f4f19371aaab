#include "capture/state.h"

#include <stdlib.h>

#include "capture/window_facts.h"
#include "model/report.h"
#include "runtime/callbacks.h"
#include "runtime/identity.h"

/* Stages are held back until the journal exists, so that an unwritable output is refused rather
 * than begun; but for no longer than this, so that a stalled disk stalls no one. */
#define JOURNAL_TIMEOUT_NS SECOND

struct lock captures_lock = LOCK_INIT(LOCK_CAPTURES);
struct captures captures;
struct eventcount controller_wakeup;

/* A plain fact, which orders nothing. */
static _Atomic int64_t progress_ns;
static struct eventcount progressed;
static _Atomic bool is_awaited;

void captures_note_progress(void)
{
    atomic_store(&progress_ns, monotonic_ns());
    /* If this misses the flag, the waiter has yet to look, and sees what has changed. */
    if (atomic_load(&is_awaited))
        eventcount_notify(&progressed);
}

bool captures_await_progress(uint32_t *seen, int64_t timeout_ns)
{
    bool may_go_on = !atomic_exchange(&is_awaited, true) ||
                     eventcount_wait(&progressed, *seen, atomic_load(&progress_ns) + timeout_ns);
    *seen = eventcount_read(&progressed);
    return may_go_on;
}

void capture_announce(sidetrace_capture *capture)
{
    capture->revision++;
    eventcount_notify(&capture->changed);
    if (captures.on_progress)
        captures.on_progress();
}

static void enter_stage(sidetrace_capture *capture, enum sidetrace_stage stage, int64_t time_ns)
{
    struct sidetrace_report *report = &capture->report;
    report->stages[report->stage].duration_ns = time_ns - capture->stage_began_ns;
    capture->stage_began_ns = time_ns;
    report_enter_stage(report, stage);
    notify_stage(stage, report);
    notify_log(SIDETRACE_LOG_INFO, "capture %.8s: %s", report->id, sidetrace_stage_name(stage));
    capture_announce(capture);
}

int64_t capture_show_stages(sidetrace_capture *capture, const struct window *window)
{
    const struct schedule *schedule = &window->schedule;
    int64_t timeout_at_ns = schedule->entered_ns[WINDOW_WAITING] + JOURNAL_TIMEOUT_NS;
    if (capture->has_start_failed || capture->is_finished || !capture->has_own_pool)
        return NEVER;
    if (!capture->journal[0] && monotonic_ns() < timeout_at_ns)
        return timeout_at_ns;
    COPY_STRING(capture->report.step_source, window->step_source);
    for (enum window_phase phase = WINDOW_WARMING; phase <= WINDOW_OPEN; phase++)
        if (schedule->entered_ns[phase] != 0 && capture->report.stage < (enum sidetrace_stage)phase)
            enter_stage(capture, (enum sidetrace_stage)phase, schedule->entered_ns[phase]);
    bool has_trace = capture->report.stage != SIDETRACE_STAGE_PENDING &&
                     schedule->end != END_CANCELLED && schedule->end != END_MISSED_START;
    if (schedule->phase == WINDOW_CLOSED && has_trace &&
        capture->report.stage < SIDETRACE_STAGE_WRITE)
        enter_stage(capture, SIDETRACE_STAGE_WRITE, schedule->entered_ns[WINDOW_CLOSED]);
    return NEVER;
}

void capture_snapshot(const sidetrace_capture *capture, struct sidetrace_report *report)
{
    *report = capture->report;
    if (!capture->is_finished)
        report->stages[report->stage].duration_ns = monotonic_ns() - capture->stage_began_ns;
}

void capture_fail_start(sidetrace_capture *capture, const struct error *error)
{
    int code = -error->code;
    bool is_scarce = code == ENOMEM || code == EAGAIN || code == EMFILE || code == ENFILE;
    bool is_io = code == ENOSPC || code == EDQUOT || code == EFBIG || code == EIO || code == ESTALE;
    facts_add_detail(&capture->facts,
                     is_scarce ? REASON_START_RESOURCES
                     : is_io   ? REASON_START_IO
                               : REASON_BAD_OUTPUT,
                     capture->report.stage, "%s", error->text);
    capture->has_start_failed = true;
    window_close(&capture->window, END_ERROR);
}

void capture_settle(sidetrace_capture *capture, const struct report_facts *given)
{
    struct window window;
    window_advance_and_copy(&capture->window, &window);
    capture_show_stages(capture, &window);
    struct report_facts facts = capture->facts;
    facts_merge(&facts, given);
    window_add_facts(&window, &facts);
    if (window.schedule.end == END_CANCELLED ||
        (atomic_load(&capture->is_cancelled) &&
         schedule_last_stage(&window.schedule) != SIDETRACE_STAGE_PENDING))
        facts_add(&facts, REASON_CANCELLED, capture->report.stage);
    capture->report.rank = process_identify().rank;
    capture_snapshot(capture, &capture->final);
    report_settle(&capture->final, &facts);
    /* A trace embeds its report as it stood before the write stage. */
    if (outcome_has_trace(capture->final.outcome))
        capture->final.stages[SIDETRACE_STAGE_WRITE] = (struct sidetrace_stage_report){0};
}

static void log_outcome(sidetrace_capture *capture)
{
    const struct sidetrace_report *report = &capture->report;
    capture->is_seen = true;
    if (capture->log)
        capture->log(report);
    if (report->outcome == SIDETRACE_OUTCOME_COMPLETE)
        notify_log(SIDETRACE_LOG_INFO, "capture %.8s complete: %s", report->id, report->output);
    else
        notify_log(report->outcome == SIDETRACE_OUTCOME_FAILED ? SIDETRACE_LOG_ERROR
                                                               : SIDETRACE_LOG_WARNING,
                   "capture %.8s %s (%s): %s%s%s", report->id,
                   sidetrace_outcome_name(report->outcome), report->reason, report->message,
                   report->output[0] ? " Trace: " : "", report->output);
}

void capture_log_if_unseen(sidetrace_capture *capture)
{
    if (capture->is_finished && !capture->is_seen)
        log_outcome(capture);
}

void capture_publish(sidetrace_capture *capture)
{
    capture->report = capture->final;
    if (!capture->has_own_pool) {
        capture->is_finished = true;
        captures_note_progress();
        return;
    }
    if (capture->converted_by == CLIENT_CONVERTING) {
        capture->report.output[0] =
            '\0'; /* the job is exiting, and cannot know that it gets there */
        notify_log(SIDETRACE_LOG_INFO, "capture %.8s: its requester writes the trace from %s",
                   capture->report.id, capture->journal);
    }
    capture->is_finished = true;
    capture->is_seen = capture->converted_by != CONVERTED_BY_JOB || capture->kind->is_unlogged;
    int64_t began_ns = capture->pool ? capture->window.schedule.entered_ns[WINDOW_WAITING] : 0;
    if (began_ns > captures.latest_began_ns) {
        captures.latest = capture->report;
        captures.latest_began_ns = began_ns;
    }
    notify_stage(SIDETRACE_STAGE_DONE, &capture->report);
    /* While there is a handle, someone may yet wait for the report. */
    if (notify_has_log_callback() || (!capture->has_handle && !capture->is_seen))
        log_outcome(capture);
    capture_announce(capture);
    captures_note_progress();
}

void capture_free_if_unused(sidetrace_capture *capture)
{
    if (capture->has_handle || !capture->lifecycle.is_retired)
        return;
    sidetrace_capture **link = &captures.oldest;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    free(capture);
}
