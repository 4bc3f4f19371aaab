#include "capture/drain.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "capture/destination.h"
#include "children/parent_side.h"
#include "flight/recorder.h"
#include "flight/snapshot_reader.h"
#include "journal/writer.h"
#include "model/report.h"
#include "record/clock.h"
#include "ring/ring_copy.h"
#include "runtime/lock.h"
#include "runtime/thread.h"
#include "writers/convert.h"

#define ROUND_NS (50 * MILLISECOND)
enum { CONVERSION_NICENESS = 10 };

/* Notified after each round of any drain. */
static struct eventcount rounds;
/* Of the capture for the parent. Set before `rounds` last seen; sequentially consistent. */
static _Atomic bool has_drained_all;

struct drain {
    sidetrace_capture *capture;
    struct destination destination;
    struct journal_writer journal;
    struct children children;
    struct excerpt past; /* of a look back, until it is in the journal */
    enum shortfall shortfall;
    struct ring_copy ring_copy;
    struct trace_info info; /* as last written */
    struct window window;   /* as last seen */
};

static void add_checkpoint(struct drain *drain, struct clock_pair now, bool is_last)
{
    struct checkpoint checkpoint = {
        .ticks = now.ticks,
        .monotonic_ns = now.monotonic_ns,
        .unix_ns = now.unix_ns,
        .opened_ticks = drain->window.opened_ticks,
        .closed_ticks = is_last ? drain->window.closed_ticks : 0,
        .dropped = atomic_load(&drain->capture->pool->dropped) + drain->journal.dropped,
    };
    journal_add_checkpoint(&drain->journal, &checkpoint);
}

/* Keeps the journal's report current, for the case that the job is killed. */
static void add_info_if_changed(struct drain *drain)
{
    struct process_identity process = process_identify();
    struct sidetrace_report *written = &drain->info.report;
    lock_take(&captures_lock);
    struct sidetrace_report *report = &drain->capture->report;
    report->rank = process.rank;
    COPY_STRING(report->step_source, drain->window.step_source);
    bool is_same =
        written->size != 0 && (report->stage == SIDETRACE_STAGE_WRITE ||
                               (written->stage == report->stage && written->rank == report->rank &&
                                strcmp(written->step_source, report->step_source) == 0));
    if (!is_same)
        *written = *report;
    lock_give(&captures_lock);
    drain->info.process = process.facts;
    if (!is_same)
        journal_add_info(&drain->journal, &drain->info);
}

/* From when the start is near. What they record before the window opens is left out later. */
static void direct_children(struct drain *drain)
{
    const struct schedule *schedule = &drain->window.schedule;
    if (schedule->phase == WINDOW_CLOSED)
        children_stop(&drain->children);
    else if (schedule->is_due)
        children_record(&drain->children, &schedule->request, drain->window.recorded,
                        drain->destination.journal);
    if (schedule->is_due && schedule->awaits_children)
        window_stop_awaiting_children(&drain->capture->window);
}

static void collect_children(struct drain *drain)
{
    sidetrace_capture *capture = drain->capture;
    struct sidetrace_source_report result = {0};
    children_collect(&drain->children, atomic_load(&capture->is_cancelled) ? NULL : &drain->journal,
                     &result);
    captures_note_progress();
    HOLD(&captures_lock);
    capture->report.dropped = atomic_load(&capture->pool->dropped) + drain->journal.dropped;
    if (result.name[0] && capture->report.source_count < SIDETRACE_MAX_SOURCES)
        capture->report.sources[capture->report.source_count++] = result;
    if (result.status == SIDETRACE_STATUS_ERROR)
        capture->source_error_stage = MIN(capture->source_error_stage, SIDETRACE_STAGE_COLLECT);
}

static int open_journal(struct drain *drain)
{
    sidetrace_capture *capture = drain->capture;
    struct clock_pair began = clock_pair_now();
    struct process_identity process = process_identify();
    struct error error = {0};
    if (capture->looks_back)
        look_back(capture, &drain->past, &error);
    if (error.code == 0 &&
        destination_claim(&drain->destination, capture->output, &process, capture->add_rank,
                          capture->output_is_file, &error) == 0) {
        journal_writer_init(&drain->journal, drain->destination.file, capture->request.max_size);
        add_info_if_changed(drain);
        excerpt_add_checkpoints(&drain->past, &drain->journal);
        add_checkpoint(drain, began, false);
        journal_flush(&drain->journal);
        if (drain->journal.error != 0) {
            error_system(&error, drain->journal.error, "cannot write %s",
                         drain->destination.journal);
            unlink(drain->destination.journal);
        }
    }
    step_rusage_sample_memory();
    window_advance_and_copy(&capture->window, &drain->window);
    if (error.code == 0)
        direct_children(drain); /* before anyone is told that it collects */
    lock_take(&captures_lock);
    capture->start_error = error;
    if (error.code == 0) {
        COPY_STRING(capture->journal, drain->destination.journal);
        COPY_STRING(capture->report.output, drain->destination.output);
        capture_announce(capture);
    }
    lock_give(&captures_lock);
    if (error.code != 0)
        window_close(&capture->window, END_ERROR);
    eventcount_notify(&controller_wakeup);
    return error.code;
}

static void take_records(void *context, const struct thread_identity *thread,
                         const struct slot *slots, size_t count)
{
    struct drain *drain = context;
    if (drain->ring_copy.pool)
        ring_copy_add(&drain->ring_copy, thread, slots, count);
    journal_add_records(&drain->journal, thread, slots, count);
}

static void add_the_past(struct drain *drain, bool has_journal)
{
    if (has_journal)
        excerpt_visit(&drain->past, journal_add_records, &drain->journal);
    drain->journal.dropped += drain->past.dropped;
    drain->shortfall = drain->past.range.shortfall;
    excerpt_free(&drain->past);
}

static void drain_round(struct drain *drain)
{
    sidetrace_capture *capture = drain->capture;
    add_info_if_changed(drain);
    if (drain->window.opened_ticks != 0)
        add_checkpoint(drain, clock_pair_now(), false);
    step_rusage_sample_memory();
    pool_drain(capture->pool, take_records, drain);
    journal_flush(&drain->journal);
    eventcount_notify(&rounds);
    if (drain->journal.is_full || drain->journal.error != 0)
        window_close(&capture->window, END_ERROR);
    HOLD(&captures_lock);
    event_counts_fill_report(&drain->journal.event_counts, &capture->report);
    capture->report.dropped = atomic_load(&capture->pool->dropped) + drain->journal.dropped;
}

static void drain_until_sealed(struct drain *drain, bool has_journal)
{
    sidetrace_capture *capture = drain->capture;
    for (bool is_last = false; !is_last;) {
        uint32_t seen = eventcount_read(&capture->pool->drain_wakeup);
        int64_t next_round_ns = monotonic_ns() + ROUND_NS;
        is_last = atomic_load(&capture->must_seal);
        if (is_last)
            sink_close(&capture->sink);
        window_advance_and_copy(&capture->window, &drain->window);
        bool is_recording = has_journal && drain->window.schedule.phase != WINDOW_WAITING;
        if (has_journal)
            direct_children(drain);
        if (is_recording)
            drain_round(drain);
        if (!is_last)
            eventcount_wait(&capture->pool->drain_wakeup, seen,
                            is_recording ? next_round_ns : NEVER);
    }
    ring_copy_end(&drain->ring_copy);
    pool_trim(capture->pool);
    captures_note_progress();
}

static void settle(struct drain *drain)
{
    struct capture_facts facts = {.journal_is_full = drain->journal.is_full,
                                  .shortfall = drain->shortfall,
                                  .journal_error = drain->journal.error};
    HOLD(&captures_lock);
    capture_settle(drain->capture, &facts);
    drain->info.report = drain->capture->final;
}

static void seal_journal(struct drain *drain)
{
    int error_before = drain->journal.error;
    add_checkpoint(drain, clock_pair_now(), true);
    journal_add_info(&drain->journal, &drain->info);
    journal_flush(&drain->journal);
    /* Some file systems report a failed write only when a descriptor of the file is closed. */
    int copy =
        drain->journal.error == 0 ? fcntl(drain->destination.file.fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy >= 0 && close(copy) != 0)
        drain->journal.error = -errno;
    if (drain->journal.error != error_before)
        settle(drain);
}

/* True if the requester has written the trace, or will after this process is gone. */
static bool leave_to_client(struct drain *drain)
{
    sidetrace_capture *capture = drain->capture;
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

static void write_trace(struct drain *drain)
{
    id_t thread = (id_t)syscall(SYS_gettid);
    setpriority(PRIO_PROCESS, thread, MAX(getpriority(PRIO_PROCESS, thread), CONVERSION_NICENESS));
    struct conversion conversion = {.journal = drain->destination.journal,
                                    .output = drain->destination.output,
                                    .progress = note_progress,
                                    .context = drain->capture};
    convert_capture(&conversion, &drain->info.report,
                    drain->window.schedule.entered_ns[WINDOW_CLOSED]);
    HOLD(&captures_lock);
    drain->capture->final = drain->info.report;
}

static void *run_drain(void *argument)
{
    struct drain drain = {
        .capture = argument, .destination.file = NO_FD, .ring_copy.pool = flight_recording_pool()};
    thread_become_background("sidetrace-drain");
    bool has_journal = open_journal(&drain) == 0;
    if (has_journal)
        pool_prefault(drain.capture->pool);
    add_the_past(&drain, has_journal);
    drain_until_sealed(&drain, has_journal);
    if (drain.capture->is_for_parent)
        atomic_store(&has_drained_all, true);
    eventcount_notify(&rounds);
    collect_children(&drain);
    settle(&drain);
    if (outcome_has_trace(drain.info.report.outcome))
        seal_journal(&drain);
    journal_writer_free(&drain.journal);
    if (!outcome_has_trace(drain.info.report.outcome) && has_journal)
        unlink(drain.destination.journal);
    else if (has_journal && !leave_to_client(&drain))
        write_trace(&drain);
    destination_release(&drain.destination);
    if (drain.capture->reason.trigger[0] && has_journal)
        saving_count_file(drain.destination.output);

    lock_take(&captures_lock);
    drain.capture->drain_is_done = true;
    lock_give(&captures_lock);
    eventcount_notify(&controller_wakeup);
    return NULL;
}

int drain_start(sidetrace_capture *capture)
{
    return thread_start(run_drain, capture);
}

void drain_expect_rounds(void)
{
    atomic_store(&has_drained_all, false);
}

void drain_await_round(void)
{
    /* The first to end may have begun before the call. */
    uint32_t first = eventcount_read(&rounds);
    int64_t deadline_ns = monotonic_ns() + 20 * ROUND_NS;
    for (uint32_t seen = first; seen - first < 2 && !atomic_load(&has_drained_all) &&
                                eventcount_wait(&rounds, seen, deadline_ns);)
        seen = eventcount_read(&rounds);
}
