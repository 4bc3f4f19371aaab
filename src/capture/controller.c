#include "capture/controller.h"

#include <stdio.h>

#include "capture/drain.h"
#include "capture/sources.h"
#include "record/recorder.h"
#include "runtime/lock.h"
#include "runtime/thread.h"

enum { THREAD_NONE, THREAD_STARTING, THREAD_RUNNING };
static struct eventcount started;

/* One pass over a capture. */
struct visit {
    sidetrace_capture *capture;
    struct window window;
    bool has_acted;
};

/* The first verdict on a source stands. Sealing gives one to each that has none. */
static void report_source(const struct visit *visit, unsigned index, enum sidetrace_status status,
                          const char *reason, const char *message)
{
    sidetrace_capture *capture = visit->capture;
    struct sidetrace_source_report *source =
        &capture->report.sources[capture->uses[index].report_index];
    if (source->status != SIDETRACE_STATUS_RUNNING)
        return;
    source->status = status;
    if (status == SIDETRACE_STATUS_OK)
        return;
    COPY_STRING(source->reason, reason);
    COPY_STRING(source->message, message);
    facts_add_source(&capture->facts, source, schedule_last_stage(&visit->window.schedule));
}

static void report_failed_call(const struct visit *visit, unsigned index, enum source_call call)
{
    const struct source *source = source_at(index);
    bool is_unavailable = (call == CALL_PREPARE || call == CALL_FLUSH) && source->result == -ENODEV;
    char message[sizeof source->argument.message];
    snprintf(message, sizeof message, "Its %s call failed: %s.", source_call_name(call),
             strerror(-source->result));
    const char *reason = is_unavailable ? "unavailable" : "failed";
    report_source(visit, index,
                  is_unavailable ? SIDETRACE_STATUS_UNAVAILABLE : SIDETRACE_STATUS_ERROR,
                  source->argument.reason[0] ? source->argument.reason : reason,
                  source->argument.message[0] ? source->argument.message : message);
}

/* What a release that succeeded wants known, such as that something stays attached. */
static void report_remark(const struct visit *visit, unsigned index)
{
    const struct sidetrace_source_call *said = &source_at(index)->argument;
    struct sidetrace_source_report *source =
        &visit->capture->report.sources[visit->capture->uses[index].report_index];
    if (!said->message[0] || visit->capture->lifecycle.is_sealed)
        return;
    if (!source->reason[0])
        COPY_STRING(source->reason, said->reason);
    char both[2 * sizeof source->message];
    snprintf(both, sizeof both, "%s%s%s", source->message, source->message[0] ? " " : "",
             said->message);
    COPY_STRING(source->message, both);
}

static void set_aside(const struct visit *visit, unsigned index, enum source_call call)
{
    char message[128];
    snprintf(message, sizeof message,
             "Its %s call did not return in time, so the capture went on without it.",
             source_call_name(call));
    report_source(visit, index, SIDETRACE_STATUS_ERROR, "timeout", message);
    if (source_at(index)->holder == visit->capture)
        source_at(index)->is_hung = true;
}

static bool runs_since_fork(const sidetrace_capture *capture, unsigned index)
{
    return capture->kind->opens_at_once && source_at(index)->runs_since_fork;
}

/* A source that was only late has been whole since its start. Any other error lasts. */
static void seal_source(const struct visit *visit, unsigned index)
{
    sidetrace_capture *capture = visit->capture;
    const struct source_use *use = &capture->uses[index];
    const struct sidetrace_source_report *source = &capture->report.sources[use->report_index];
    int64_t missing_until_ns = visit->window.schedule.entered_ns[WINDOW_CLOSED];
    bool can_be_late = !source_at(index)->traits.has_no_events;
    if (can_be_late && use->late_start_ns != 0) {
        if (source->status == SIDETRACE_STATUS_RUNNING)
            missing_until_ns = MIN(missing_until_ns, use->late_start_ns);
        report_source(visit, index, SIDETRACE_STATUS_ERROR, SOURCE_LATE,
                      "It started after the window had opened, so its first events are "
                      "missing. Ask again.");
    } else if (!can_be_late || use->has_started || runs_since_fork(capture, index)) {
        report_source(visit, index, SIDETRACE_STATUS_OK, "", "");
    } else {
        report_source(visit, index, SIDETRACE_STATUS_ERROR, SOURCE_NOT_READY,
                      "It had not started when the window closed. Ask again.");
    }
    if (source->status == SIDETRACE_STATUS_ERROR)
        capture->missing_until_ns = MAX(capture->missing_until_ns, missing_until_ns);
}

static void seal(const struct visit *visit)
{
    sidetrace_capture *capture = visit->capture;
    for (unsigned index = 0; index < capture->sources_seen; index++)
        if (capture->lifecycle.sources[index].state != SOURCE_ABSENT)
            seal_source(visit, index);
    atomic_store(&capture->must_seal, true);
    eventcount_notify(&capture->pool->drain_wakeup);
    if (!capture->has_drain) {
        sink_close(&capture->sink);
        capture_settle(capture, &(struct report_facts){0});
        capture->drain_is_done = true;
    }
}

static void call_source(const struct visit *visit, unsigned index, enum source_call call)
{
    if (call == CALL_STOP)
        source_at(index)->is_started = source_at(index)->runs_since_fork = false;
    if (!captures.has_finished) /* else the source may have been unloaded */
        source_begin_call(source_at(index), call, visit->window.recorded, &visit->capture->sink,
                          &visit->capture->request);
}

static void carry_out(struct visit *visit, const struct lifecycle_action *action)
{
    sidetrace_capture *capture = visit->capture;
    switch (action->kind) {
    case ACTION_CALL:
        if (action->call == CALL_PREPARE)
            capture->uses[action->source].is_queued = true;
        else
            call_source(visit, action->source, action->call);
        break;
    case ACTION_SET_ASIDE:
        set_aside(visit, action->source, action->call);
        break;
    case ACTION_ARM:
        window_set_ready(&capture->window, true);
        capture_announce(capture);
        break;
    case ACTION_SEAL:
        seal(visit);
        break;
    case ACTION_REPORT:
        capture_publish(capture);
        break;
    case ACTION_RETIRE:
        break; /* once the visit is over */
    }
}

static void feed(struct visit *visit, struct lifecycle_event event)
{
    event.now_ns = monotonic_ns();
    struct lifecycle_actions actions = lifecycle_step(&visit->capture->lifecycle, &event);
    for (size_t at = 0; at < actions.count; at++)
        carry_out(visit, &actions.items[at]);
    if (actions.count > 0)
        captures_note_progress();
    visit->has_acted |= actions.count > 0;
}

static void add_new_sources(struct visit *visit)
{
    sidetrace_capture *capture = visit->capture;
    for (; capture->sources_seen < sources_count(); capture->sources_seen++) {
        unsigned index = capture->sources_seen;
        const struct source *source = source_at(index);
        if (!capture->uses[index].is_wanted)
            continue;
        capture->uses[index].report_index = capture->report.source_count;
        struct sidetrace_source_report *entry =
            &capture->report.sources[capture->report.source_count++];
        COPY_STRING(entry->name, source->name);
        entry->status = SIDETRACE_STATUS_RUNNING;
        feed(visit, (struct lifecycle_event){.kind = LIFECYCLE_SOURCE_ADDED,
                                             .source = index,
                                             .prepare_timeout_ns = source->table.prepare_timeout_ns,
                                             .call_timeout_ns = source->table.call_timeout_ns});
    }
}

/* A source serves one capture at a time, so a prepare waits for the release before it. */
static void admit_queued_prepare(struct visit *visit, unsigned index)
{
    sidetrace_capture *capture = visit->capture;
    struct source *source = source_at(index);
    bool is_pointless =
        capture->lifecycle.is_closed || capture->lifecycle.sources[index].is_set_aside;
    if (source->holder && !source->is_hung && !is_pointless)
        return;
    capture->uses[index].is_queued = false;
    visit->has_acted = true;
    if (!source->holder && !is_pointless) {
        source->holder = capture;
        call_source(visit, index, CALL_PREPARE);
        return;
    }
    if (source->is_hung)
        report_source(visit, index, SIDETRACE_STATUS_ERROR, "timeout",
                      "A call from an earlier capture has still not returned.");
    feed(visit, (struct lifecycle_event){
                    .kind = LIFECYCLE_CALL_RETURNED, .source = index, .has_failed = true});
}

static void collect_call(struct visit *visit, unsigned index)
{
    sidetrace_capture *capture = visit->capture;
    struct source *source = source_at(index);
    enum source_call call = capture->lifecycle.sources[index].call;
    bool has_failed = source->result != 0;
    if (has_failed)
        report_failed_call(visit, index, call);
    else if (call == CALL_RELEASE)
        report_remark(visit, index);
    if (call == CALL_START && !has_failed) {
        capture->uses[index].has_started = true;
        if (visit->window.opened_ticks != 0 && capture->kind->window != WINDOW_BACKGROUND &&
            !runs_since_fork(capture, index))
            capture->uses[index].late_start_ns = monotonic_ns();
        source->is_started = true;
    }
    feed(visit, (struct lifecycle_event){
                    .kind = LIFECYCLE_CALL_RETURNED, .source = index, .has_failed = has_failed});
    if (capture->lifecycle.sources[index].state == SOURCE_FINISHED) {
        source->holder = NULL;
        source->is_hung = false;
    }
    visit->has_acted = true;
}

/* Making a thread can wait for another's dlopen, so the lock is let go meanwhile. */
static void start_threads(sidetrace_capture *capture)
{
    if (capture->has_own_pool && !capture->has_drain && !capture->has_start_failed) {
        struct error error;
        lock_give(&captures_lock);
        int err = drain_start(capture);
        lock_take(&captures_lock);
        capture->has_drain = err == 0;
        if (err) {
            error_system(&error, -EAGAIN, "cannot start a thread");
            capture_fail_start(capture, &error);
        }
    }
    for (unsigned index = capture->sources_seen; index < sources_count(); index++) {
        if (!capture->uses[index].is_wanted || source_at(index)->has_thread)
            continue;
        lock_give(&captures_lock);
        int err = source_start_thread(source_at(index));
        lock_take(&captures_lock);
        source_at(index)->has_thread = err == 0;
    }
}

static void follow_window(struct visit *visit)
{
    sidetrace_capture *capture = visit->capture;
    const struct schedule *schedule = &visit->window.schedule;
    bool was_due = capture->lifecycle.is_due;
    if (schedule->phase == WINDOW_CLOSED)
        feed(visit, (struct lifecycle_event){.kind = LIFECYCLE_CLOSED});
    if (schedule->is_due)
        feed(visit, (struct lifecycle_event){.kind = LIFECYCLE_DUE});
    if (visit->window.recorded != capture->told_activities)
        feed(visit, (struct lifecycle_event){.kind = LIFECYCLE_TOGGLED});
    if (schedule->phase != capture->told_phase || schedule->is_due != was_due ||
        visit->window.recorded != capture->told_activities)
        eventcount_notify(&capture->pool->drain_wakeup);
    if (schedule->phase != capture->told_phase && captures.background_wakeup)
        eventcount_notify(captures.background_wakeup);
    capture->told_activities = visit->window.recorded;
    capture->told_phase = schedule->phase;
}

/* Returns when to visit it again: 0 for at once, since an action may have let something else go on.
 */
static int64_t visit_capture(sidetrace_capture *capture)
{
    struct visit visit = {.capture = capture};
    start_threads(capture);
    int64_t window_ns = window_advance_and_copy(&capture->window, &visit.window);
    int64_t stages_ns = capture_show_stages(capture, &visit.window);
    /* Background captures keep the sources until this one's start is near. */
    if (visit.window.schedule.is_due || !captures.background_wakeup)
        add_new_sources(&visit);
    follow_window(&visit);
    for (unsigned index = 0; index < capture->sources_seen; index++) {
        if (capture->uses[index].is_queued)
            admit_queued_prepare(&visit, index);
        else if (source_at(index)->holder == capture && source_collect(source_at(index)))
            collect_call(&visit, index);
    }
    feed(&visit, (struct lifecycle_event){.kind = capture->drain_is_done ? LIFECYCLE_WRITTEN
                                                                         : LIFECYCLE_TICK});
    if (!capture->is_ready && stages_ns == NEVER && !capture->has_start_failed &&
        lifecycle_is_ready(&capture->lifecycle)) {
        capture->is_ready = true;
        capture_announce(capture);
    }
    int64_t sources_ns = lifecycle_deadline(&capture->lifecycle);
    return visit.has_acted ? 0 : MIN(MIN(window_ns, stages_ns), sources_ns);
}

static void *run_controller(void *unused)
{
    thread_become_background("sidetrace-ctl");
    for (;;) {
        uint32_t seen = eventcount_read(&controller_wakeup);
        int64_t deadline_ns = NEVER;
        struct pool *unused_pool = NULL;
        lock_take(&captures_lock);
        for (sidetrace_capture *capture = captures.oldest; capture; capture = capture->next) {
            if (capture->lifecycle.is_retired)
                continue;
            int64_t next_visit_ns = visit_capture(capture);
            deadline_ns = MIN(deadline_ns, next_visit_ns);
            if (capture->lifecycle.is_retired) {
                unused_pool = capture->has_own_pool ? capture->pool : NULL;
                capture_free_if_unused(capture);
                break; /* it has acted, so the others are visited next */
            }
        }
        lock_give(&captures_lock);
        if (unused_pool)
            recorder_retire(unused_pool);
        eventcount_wait(&controller_wakeup, seen, deadline_ns);
    }
    return unused;
}

int controller_start(void)
{
    /* A caller that comes while the thread is being made waits for the outcome. */
    for (;;) {
        uint32_t seen = eventcount_read(&started);
        int state = THREAD_NONE;
        if (atomic_compare_exchange_strong(&captures.controller, &state, THREAD_STARTING))
            break;
        if (state == THREAD_RUNNING)
            return 0;
        eventcount_wait(&started, seen, NEVER);
    }
    int err = thread_start(run_controller, NULL);
    atomic_store(&captures.controller, err == 0 ? THREAD_RUNNING : THREAD_NONE);
    eventcount_notify(&started);
    return err;
}
