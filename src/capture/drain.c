#include "capture/drain.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model/report.h"
#include "runtime/job.h"
#include "runtime/thread.h"
#include "writers/convert.h"

#define ROUND_NS (50 * MILLISECOND)
enum { CONVERSION_NICENESS = 10 };

struct drain_thread {
    sidetrace_capture *capture;
    struct drain drain;
    struct trace_info info; /* as last written */
};

#define RUN_HOOKS(thread, function, ...)                                           \
    for (size_t hook_at = 0; hook_at < MAX_DRAIN_HOOKS; hook_at++) {               \
        const struct drain_hooks *hooks = (thread)->capture->kind->hooks[hook_at]; \
        if (hooks && hooks->function)                                              \
            hooks->function((thread)->capture->states[hook_at], __VA_ARGS__);      \
    }

static int64_t dropped_by(const struct drain *drain)
{
    return atomic_load(&drain->pool->dropped) + drain->journal.dropped;
}

static void add_checkpoint(struct drain *drain, struct clock_pair now, bool is_last)
{
    struct checkpoint checkpoint = {
        .ticks = now.ticks,
        .monotonic_ns = now.monotonic_ns,
        .unix_ns = now.unix_ns,
        .opened_ticks = drain->seen.opened_ticks,
        .closed_ticks = is_last ? drain->seen.closed_ticks : 0,
        .dropped = dropped_by(drain),
    };
    journal_add_checkpoint(&drain->journal, &checkpoint);
}

/* Brings the visible report up to what the journal and the hooks have. */
static void update_report(struct drain_thread *thread)
{
    struct sidetrace_report *additions = &thread->drain.additions;
    struct sidetrace_report *report = &thread->capture->report;
    HOLD(&captures_lock);
    event_counts_fill_report(&thread->drain.journal.event_counts, report);
    report->dropped = dropped_by(&thread->drain);
    for (size_t at = 0; at < additions->source_count; at++) {
        facts_add_source(&thread->capture->facts, &additions->sources[at], SIDETRACE_STAGE_COLLECT);
        report_add_source(report, &additions->sources[at]);
    }
    additions->source_count = 0;
    COPY_STRING(report->trigger, additions->trigger);
    COPY_STRING(report->trigger_message, additions->trigger_message);
    report->reach_ns = additions->reach_ns;
}

/* Keeps the journal's report current, for the case that the job is killed. */
static void add_info_if_changed(struct drain_thread *thread)
{
    struct process_identity process = process_identify();
    struct sidetrace_report *written = &thread->info.report;
    lock_take(&captures_lock);
    struct sidetrace_report *report = &thread->capture->report;
    report->rank = process.rank;
    COPY_STRING(report->step_source, thread->drain.seen.step_source);
    bool is_same =
        written->size != 0 && (report->stage == SIDETRACE_STAGE_WRITE ||
                               (written->stage == report->stage && written->rank == report->rank &&
                                strcmp(written->step_source, report->step_source) == 0));
    if (!is_same)
        *written = *report;
    lock_give(&captures_lock);
    thread->info.process = process.facts;
    job_describe(&thread->info.job);
    if (!is_same)
        journal_add_info(&thread->drain.journal, &thread->info);
}

static void follow_window(struct drain_thread *thread)
{
    struct drain *drain = &thread->drain;
    window_advance_and_copy(drain->window, &drain->seen);
    if (!drain->has_journal)
        return;
    RUN_HOOKS(thread, follow, drain);
    if (drain->seen.schedule.is_due && drain->seen.schedule.awaits_drain)
        window_stop_awaiting_drain(drain->window);
}

static void make_journal(struct drain_thread *thread, struct clock_pair began)
{
    const sidetrace_capture *capture = thread->capture;
    struct drain *drain = &thread->drain;
    struct process_identity process = process_identify();
    if (destination_claim(&drain->destination, capture->output, &process, capture->add_rank,
                          capture->output_is_file, &drain->start_error) != 0)
        return;
    journal_writer_init(&drain->journal, drain->destination.file, capture->request.max_size,
                        drain->wants_version_1 ? 1 : JOURNAL_VERSION);
    update_report(thread);
    add_info_if_changed(thread);
    RUN_HOOKS(thread, begin, drain);
    add_checkpoint(drain, began, false);
    journal_flush(&drain->journal);
    drain->has_journal = drain->journal.error == 0;
    if (!drain->has_journal) {
        error_system(&drain->start_error, drain->journal.error, "cannot write %s",
                     drain->destination.journal);
        unlink(drain->destination.journal);
    }
}

static void start(struct drain_thread *thread)
{
    sidetrace_capture *capture = thread->capture;
    struct drain *drain = &thread->drain;
    struct clock_pair began = clock_pair_now();
    RUN_HOOKS(thread, prepare, drain);
    if (drain->start_error.code == 0)
        make_journal(thread, began);
    step_rusage_sample_memory();
    follow_window(thread); /* before anyone is told that it collects */
    lock_take(&captures_lock);
    if (drain->has_journal) {
        COPY_STRING(capture->journal, drain->destination.journal);
        COPY_STRING(capture->report.output, drain->destination.output);
        capture_announce(capture);
    } else {
        capture_fail_start(capture, &drain->start_error);
    }
    lock_give(&captures_lock);
    eventcount_notify(&controller_wakeup);
    if (drain->has_journal)
        pool_prefault(drain->pool);
}

static void take_records(void *context, const struct thread_identity *recorder,
                         const struct slot *slots, size_t count)
{
    struct drain_thread *thread = context;
    RUN_HOOKS(thread, records, recorder, slots, count);
    journal_add_records(&thread->drain.journal, recorder, slots, count);
}

static void drain_round(struct drain_thread *thread, bool is_last)
{
    struct drain *drain = &thread->drain;
    add_info_if_changed(thread);
    if (drain->seen.opened_ticks != 0)
        add_checkpoint(drain, clock_pair_now(), false);
    step_rusage_sample_memory();
    pool_drain(drain->pool, take_records, thread);
    journal_flush(&drain->journal);
    if (drain->journal.is_full || drain->journal.error != 0)
        window_close(drain->window, END_ERROR);
    else
        RUN_HOOKS(thread, saved, is_last);
    update_report(thread);
}

static void save_xspace(struct drain *drain, struct sidetrace_sink *sink)
{
    if (sink->xspace.bytes && drain->has_journal && drain->seen.opened_ticks != 0)
        journal_add_xspace(&drain->journal, sink->xspace);
    free((char *)sink->xspace.bytes);
}

static void drain_until_sealed(struct drain_thread *thread)
{
    struct drain *drain = &thread->drain;
    for (bool is_last = false; !is_last;) {
        uint32_t seen = eventcount_read(&drain->pool->drain_wakeup);
        int64_t next_round_ns = monotonic_ns() + ROUND_NS;
        is_last = atomic_load(&thread->capture->must_seal);
        if (is_last)
            sink_close(&thread->capture->sink);
        follow_window(thread);
        bool is_recording = drain->has_journal && drain->seen.schedule.phase != WINDOW_WAITING;
        if (is_recording)
            drain_round(thread, is_last);
        if (!is_last)
            eventcount_wait(&drain->pool->drain_wakeup, seen, is_recording ? next_round_ns : NEVER);
    }
    save_xspace(drain, &thread->capture->sink);
    pool_trim(drain->pool);
    captures_note_progress();
}

static void settle(struct drain_thread *thread)
{
    struct drain *drain = &thread->drain;
    enum sidetrace_stage stage = schedule_last_stage(&drain->seen.schedule);
    int err = drain->journal.error;
    if (err)
        facts_add_detail(&drain->facts,
                         err == -ENOMEM ? REASON_JOURNAL_RESOURCES : REASON_JOURNAL_IO, stage, "%s",
                         strerror(-err));
    if (drain->journal.is_full)
        facts_add_detail(&drain->facts, REASON_MAX_SIZE, stage, "%" PRId64,
                         drain->request->max_size);
    update_report(thread);
    HOLD(&captures_lock);
    capture_settle(thread->capture, &drain->facts);
    thread->info.report = thread->capture->final;
}

static void seal_journal(struct drain_thread *thread)
{
    struct drain *drain = &thread->drain;
    int error_before = drain->journal.error;
    add_checkpoint(drain, clock_pair_now(), true);
    journal_add_info(&drain->journal, &thread->info);
    journal_flush(&drain->journal);
    /* Some file systems report a failed write only when a descriptor of the file is closed. */
    int copy =
        drain->journal.error == 0 ? fcntl(drain->destination.file.fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy >= 0 && close(copy) != 0)
        drain->journal.error = -errno;
    if (drain->journal.error != error_before)
        settle(thread);
}

/* True if the requester has written the trace, or will after this process is gone. */
static bool leave_to_client(sidetrace_capture *capture)
{
    HOLD(&captures_lock);
    if (capture->converted_by == CLIENT_EXPECTED) {
        capture->converted_by = CLIENT_CONVERTING;
        capture_announce(capture);
    }
    for (uint32_t seen = eventcount_read(&capture->changed);
         capture->converted_by == CLIENT_CONVERTING && !captures.is_finishing;
         seen = eventcount_read(&capture->changed)) {
        lock_give(&captures_lock);
        eventcount_wait(&capture->changed, seen, NEVER);
        lock_take(&captures_lock);
    }
    return capture->converted_by != CONVERTED_BY_JOB;
}

static int note_progress(void *capture, double fraction)
{
    (void)fraction;
    captures_note_progress();
    return atomic_load(&((sidetrace_capture *)capture)->is_cancelled) ? -ECANCELED : 0;
}

static void write_trace(struct drain_thread *thread)
{
    id_t tid = (id_t)syscall(SYS_gettid);
    setpriority(PRIO_PROCESS, tid, MAX(getpriority(PRIO_PROCESS, tid), CONVERSION_NICENESS));
    struct conversion conversion = {.journal = thread->drain.destination.journal,
                                    .output = thread->drain.destination.output,
                                    .progress = note_progress,
                                    .context = thread->capture};
    convert_capture(&conversion, &thread->info.report,
                    thread->drain.seen.schedule.entered_ns[WINDOW_CLOSED]);
    HOLD(&captures_lock);
    thread->capture->final = thread->info.report;
}

static void *run_drain(void *argument)
{
    sidetrace_capture *capture = argument;
    struct drain_thread thread = {.capture = capture,
                                  .drain = {.request = &capture->request,
                                            .asked = capture->asked,
                                            .pool = capture->pool,
                                            .window = &capture->window,
                                            .wants_version_1 = capture->wants_version_1,
                                            .destination.file = NO_FD}};
    struct drain *drain = &thread.drain;
    thread_become_background("sidetrace-drain");
    start(&thread);
    drain_until_sealed(&thread);
    drain->is_cancelled = atomic_load(&capture->is_cancelled);
    drain->missing_until_ns = capture->missing_until_ns;
    RUN_HOOKS(&thread, end, drain);
    captures_note_progress();
    settle(&thread);
    if (outcome_has_trace(thread.info.report.outcome))
        seal_journal(&thread);
    journal_writer_free(&drain->journal);
    if (!outcome_has_trace(thread.info.report.outcome) && drain->has_journal)
        unlink(drain->destination.journal);
    else if (drain->has_journal && !leave_to_client(capture))
        write_trace(&thread);
    destination_release(&drain->destination);
    RUN_HOOKS(&thread, done, drain, &thread.info.report);

    lock_take(&captures_lock);
    capture->drain_is_done = true;
    lock_give(&captures_lock);
    eventcount_notify(&controller_wakeup);
    return NULL;
}

int drain_start(sidetrace_capture *capture)
{
    return thread_start(run_drain, capture);
}
