/* What the holder of a capture can do with it, from any thread. */
#include "capture/sources.h"
#include "capture/state.h"
#include "model/report.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/thread.h"

/* How long a wait gives the application's callbacks to catch up with the stage it saw. */
#define CALLBACK_TIMEOUT_NS SECOND

/* The child of a fork has a copy of the handle, but the capture is the parent's. */
static bool is_ours(const sidetrace_capture *capture)
{
    return capture && capture->fork_depth == fork_depth();
}

void sidetrace_capture_stop(sidetrace_capture *capture)
{
    KEEP_ERRNO();
    if (is_ours(capture))
        window_close(&capture->window, END_STOPPED);
}

static void cancel(sidetrace_capture *capture)
{
    atomic_store(&capture->is_cancelled, true);
    window_close(&capture->window, END_CANCELLED);
    capture_announce(capture);
}

void sidetrace_capture_cancel(sidetrace_capture *capture)
{
    KEEP_ERRNO();
    if (!is_ours(capture))
        return;
    HOLD(&captures_lock);
    cancel(capture);
}

/* 0, -ECANCELED, or -ETIMEDOUT for not yet. */
static int check_stage(sidetrace_capture *capture, enum sidetrace_stage stage, bool or_ready)
{
    HOLD(&captures_lock);
    if (or_ready && capture->is_ready)
        return 0;
    const struct sidetrace_report *report = &capture->report;
    for (size_t later = stage; later < COUNT_OF(report->stages); later++) {
        /* A stage that was not asked for is passed, but collect can only be reached. */
        if (report->stages[later].status != SIDETRACE_STATUS_NONE &&
            (later == stage || later == SIDETRACE_STAGE_COLLECT))
            return 0;
    }
    if (!capture->is_finished)
        return -ETIMEDOUT;
    capture->is_seen = true;
    return stage == SIDETRACE_STAGE_DONE && outcome_has_trace(report->outcome) ? 0 : -ECANCELED;
}

static int wait_for(sidetrace_capture *capture, enum sidetrace_stage stage, bool or_ready,
                    int64_t timeout_ms)
{
    KEEP_ERRNO();
    if (!capture || (unsigned)stage > SIDETRACE_STAGE_DONE)
        return -EINVAL;
    if (!is_ours(capture))
        return -ECANCELED;
    int64_t deadline_ns = deadline_after_ms(timeout_ms);
    int result;
    uint32_t seen;
    do {
        seen = eventcount_read(&capture->changed);
        result = check_stage(capture, stage, or_ready);
    } while (result == -ETIMEDOUT && eventcount_wait(&capture->changed, seen, deadline_ns));
    if (result == -ECANCELED || (result == 0 && stage == SIDETRACE_STAGE_DONE)) {
        int64_t timeout_at_ns = monotonic_ns() + CALLBACK_TIMEOUT_NS;
        notify_flush(MIN(deadline_ns, timeout_at_ns));
    }
    return result;
}

int sidetrace_capture_wait(sidetrace_capture *capture, enum sidetrace_stage stage,
                           int64_t timeout_ms)
{
    return wait_for(capture, stage, false, timeout_ms);
}

int sidetrace_capture_wait_ready(sidetrace_capture *capture, int64_t timeout_ms)
{
    return wait_for(capture, SIDETRACE_STAGE_COLLECT, true, timeout_ms);
}

int sidetrace_capture_report(sidetrace_capture *capture, struct sidetrace_report *report)
{
    KEEP_ERRNO();
    if (!capture)
        return -EINVAL;
    struct sidetrace_report whole;
    HOLD(&captures_lock);
    capture_snapshot(capture, &whole);
    if (!is_ours(capture) && !capture->is_finished)
        report_settle_as(&whole, REASON_FORKED, whole.stage, "");
    if (!report_export(report, &whole))
        return -EINVAL;
    capture->is_seen |= capture->is_finished;
    return 0;
}

void sidetrace_capture_release(sidetrace_capture *capture)
{
    KEEP_ERRNO();
    if (!is_ours(capture))
        return;
    HOLD(&captures_lock);
    capture->has_handle = false;
    capture_log_if_unseen(capture);
    capture_free_if_unused(capture);
}

void capture_read_progress(sidetrace_capture *capture, struct capture_progress *progress)
{
    HOLD(&captures_lock);
    progress->revision = capture->revision;
    progress->awaits_conversion = capture->converted_by == CLIENT_CONVERTING;
    progress->is_finished = capture->is_finished && !progress->awaits_conversion;
    capture->is_seen |= progress->is_finished;
    progress->is_cancelled = atomic_load(&capture->is_cancelled);
    progress->is_held = capture->is_held;
    progress->is_ready = capture->is_ready && capture->lifecycle.is_armed;
    struct step_status steps = window_step_status();
    progress->step = steps.position;
    progress->step_ns = steps.moment.step_ns;
    COPY_STRING(progress->journal, capture->journal);
    if (progress->awaits_conversion)
        progress->report = capture->final;
    else
        capture_snapshot(capture, &progress->report);
}

void capture_end_client_conversion(sidetrace_capture *capture, const struct sidetrace_report *final)
{
    HOLD(&captures_lock);
    bool is_done = final && final->outcome != SIDETRACE_OUTCOME_RUNNING &&
                   capture->converted_by == CLIENT_CONVERTING;
    if (is_done)
        capture->final = *final;
    if (capture->converted_by != CLIENT_DONE)
        capture->converted_by = is_done ? CLIENT_DONE : CONVERTED_BY_JOB;
    eventcount_notify(&capture->changed);
}

void capture_commit(sidetrace_capture *capture, struct agreed_start start)
{
    HOLD(&captures_lock);
    if (!capture->is_held)
        return;
    capture->is_held = false;
    if (start.is_out_of_step)
        facts_add(&capture->facts, REASON_OUT_OF_STEP, SIDETRACE_STAGE_PENDING);
    window_commit(&capture->window, start);
    capture_announce(capture);
    eventcount_notify(&controller_wakeup);
}

struct capture_state capture_read_state(sidetrace_capture *capture)
{
    HOLD(&captures_lock);
    struct window window;
    window_advance_and_copy(&capture->window, &window);
    struct capture_state state = {.was_admitted = capture->pool != NULL,
                                  .is_open = capture->pool && window.schedule.phase == WINDOW_OPEN,
                                  .sources_are_ready = true,
                                  .closed_ticks = window.closed_ticks};
    for (unsigned index = 0; capture->pool && index < sources_count(); index++) {
        const struct source_use *use = &capture->uses[index];
        if (source_at(index)->traits.has_no_events)
            continue;
        bool is_expected = use->is_wanted && (index >= capture->sources_seen ||
                                              capture->report.sources[use->report_index].status ==
                                                  SIDETRACE_STATUS_RUNNING);
        state.has_sources |= is_expected || use->has_started;
        state.sources_are_ready &= !is_expected || use->has_started;
    }
    return state;
}

void captures_set_background(struct eventcount *wakeup)
{
    HOLD(&captures_lock);
    captures.background_wakeup = wakeup;
    eventcount_notify(&controller_wakeup);
}

struct eventcount *captures_dry_wakeup(void)
{
    return &controller_wakeup;
}

void captures_watch(void (*on_progress)(void))
{
    HOLD(&captures_lock);
    captures.on_progress = on_progress;
}

static sidetrace_capture *newest_unfinished(bool only_of_the_present)
{
    sidetrace_capture *newest = NULL;
    for (sidetrace_capture *capture = captures.oldest; capture; capture = capture->next)
        if (!capture->is_finished && capture->has_own_pool &&
            !(only_of_the_present && capture->kind->window == WINDOW_PAST))
            newest = capture;
    return newest;
}

bool captures_latest(struct sidetrace_report *report)
{
    HOLD(&captures_lock);
    const sidetrace_capture *capture = newest_unfinished(false);
    if (capture)
        capture_snapshot(capture, report);
    else
        *report = captures.latest;
    return capture || captures.latest_began_ns != 0;
}

bool captures_end_current(bool discard)
{
    HOLD(&captures_lock);
    sidetrace_capture *capture = newest_unfinished(true);
    capture = capture ? capture : newest_unfinished(false);
    if (capture && discard)
        cancel(capture);
    else if (capture)
        window_close(&capture->window, END_STOPPED);
    return capture != NULL;
}
