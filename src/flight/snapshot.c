#include "flight/snapshot.h"

#include <sys/stat.h>

#include "flight/broadcast.h"
#include "flight/monitor_link.h"
#include "flight/segments.h"
#include "flight/snapshot_reader.h"
#include "model/report.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "writers/trace_name.h"

enum { MAX_UNFINISHED = 4 };

struct snapshot {
    struct snapshot_reader reader;
    bool is_broadcast;
};

/* Counts, which order nothing. */
static _Atomic int64_t saved_files;
static _Atomic int64_t saved_bytes;
static _Atomic bool was_refused;

static void prepare(void *state, struct drain *drain)
{
    const struct snapshot *snapshot = state;
    if (snapshot->is_broadcast)
        broadcast_start(
            &(struct trigger){snapshot->reader.reason, .last_steps = drain->request->last_steps});
    snapshot_reader_prepare(state, drain);
}

static void count_file(void *state, const struct drain *drain,
                       const struct sidetrace_report *report)
{
    (void)drain;
    struct stat file;
    if (!((struct snapshot *)state)->reader.reason.trigger[0] || stat(report->output, &file) != 0)
        return;
    atomic_fetch_add(&saved_bytes, file.st_size);
    monitor_link_tell_of_snapshot(report);
}

static void log_trigger(const struct sidetrace_report *report)
{
    if (outcome_has_trace(report->outcome) && strcmp(report->trigger, "request") != 0)
        notify_log(SIDETRACE_LOG_WARNING, "%s The flight recorder saved %s",
                   report->trigger_message, report->output);
}

static const struct drain_hooks hooks = {.state_size = sizeof(struct snapshot),
                                         .prepare = prepare,
                                         .begin = snapshot_reader_begin,
                                         .end = snapshot_reader_end,
                                         .done = count_file};
static const struct capture_kind limited = {WINDOW_PAST, .max_unfinished = MAX_UNFINISHED,
                                            .plural = "snapshots", .hooks = {&hooks}};
static const struct capture_kind of_a_crash = {WINDOW_PAST, .hooks = {&hooks}};

static bool is_crash(const struct snapshot_reason *reason)
{
    return strcmp(reason->trigger, "crash") == 0;
}

static int submit(const struct sidetrace_request *request, struct capture_options options,
                  const struct snapshot *snapshot, sidetrace_capture **handle, struct error *error)
{
    options.kind = is_crash(&snapshot->reader.reason) ? &of_a_crash : &limited;
    options.state = snapshot;
    options.log = log_trigger;
    if (!segments_ring())
        options.refusal = REASON_NO_FLIGHT;
    return capture_submit(request, options, handle, error);
}

void snapshot_reason_use_indices(struct snapshot_reason *reason)
{
    struct step_position step = window_step_status().position;
    int64_t *steps[] = {&reason->until_step, &reason->slow_step};
    for (size_t at = 0; at < COUNT_OF(steps) && !reason->is_by_index; at++)
        if (*steps[at] != 0)
            *steps[at] = MAX(*steps[at] - step.number + step.index, 1);
    reason->is_by_index = true;
}

int snapshot_submit(const struct sidetrace_request *request, struct capture_options options,
                    const struct snapshot_reason *reason, sidetrace_capture **handle,
                    struct error *error)
{
    struct snapshot snapshot = {.reader.reason = {.until_step = reason ? reason->until_step : 0,
                                                  .is_by_index = reason && reason->is_by_index}};
    snapshot_reason_use_indices(&snapshot.reader.reason);
    return submit(request, options, &snapshot, handle, error);
}

/* Fills in what the trigger leaves open. For a path that is too long it gives the directory, with
 * which the capture fails and says so. */
static const char *name_file(char *path, const char *directory, struct snapshot_reason *reason)
{
    if (reason->named_step == 0)
        reason->named_step = window_step_status().position.number + 1;
    if (reason->named_unix_ns <= 0)
        reason->named_unix_ns = clock_ns(CLOCK_REALTIME);
    struct process_identity process = process_identify();
    struct trace_name name = {text_of(process.host), process.rank, text_of(reason->trigger),
                              reason->named_step - 1, reason->named_unix_ns};
    return directory && trace_name_format(path, directory, &name) == 0 ? path : directory;
}

int snapshot_save(const struct trigger *trigger, const struct sidetrace_flight *options,
                  sidetrace_capture **handle)
{
    struct snapshot snapshot = {.reader.reason = trigger->reason,
                                .is_broadcast = !trigger->is_heard};
    struct capture_options how = {0};
    char path[PATH_MAX];
    const char *output = name_file(path, options->output, &snapshot.reader.reason);
    struct sidetrace_request request =
        SIDETRACE_REQUEST(.output = output, .last_steps = trigger->last_steps);
    int64_t bytes_left = options->max_bytes - atomic_load(&saved_bytes);
    bool is_capped = segments_ring() && !is_crash(&trigger->reason);
    if (is_capped && (atomic_load(&saved_files) >= options->max_files || bytes_left <= 0)) {
        how.refusal = REASON_SNAPSHOT_LIMIT;
        if (atomic_exchange(&was_refused, true) && !handle)
            return 0; /* it has been said */
    } else if (is_capped) {
        request.max_size = MAX(MIN(bytes_left, 4 * GIB), JOURNAL_MIN_SIZE);
    }
    sidetrace_capture *capture = NULL;
    int err = submit(&request, how, &snapshot, &capture, &(struct error){0});
    if (err == 0 && capture_read_state(capture).was_admitted)
        atomic_fetch_add(&saved_files, 1);
    if (handle)
        *handle = capture;
    else
        sidetrace_capture_release(capture);
    return err;
}

static void forget_parent(void)
{
    saved_files = saved_bytes = 0;
    was_refused = false;
}

ON_FORK(FORK_SNAPSHOTS, forget_parent)
