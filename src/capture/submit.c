/* Takes in requests and sources, on the caller's thread and without waiting. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/files.h"
#include "capture/controller.h"
#include "capture/sources.h"
#include "capture/state.h"
#include "children/parent_side.h"
#include "flight/recorder.h"
#include "model/report.h"
#include "request/fields.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/identity.h"
#include "runtime/lock.h"
#include "runtime/thread.h"

/* Bounds memory and threads while a disk is stalled. */
enum { MAX_UNFINISHED = 32, MAX_LOOKING_BACK = 4 };

void capture_name_report(struct sidetrace_report *report)
{
    struct process_identity process = process_identify();
    uint64_t id[2];
    if (getrandom(id, sizeof id, GRND_NONBLOCK) != sizeof id) {
        id[0] = hash_text(text_of(process.host)) ^ (uint64_t)monotonic_ns() << 32 ^
                (uint64_t)process.pid;
        id[1] = (uint64_t)clock_ns(CLOCK_REALTIME);
    }
    report_init(report);
    snprintf(report->id, sizeof report->id, "%016" PRIx64 "%016" PRIx64, id[0], id[1]);
    COPY_STRING(report->host, process.host);
    report->pid = process.pid;
    report->rank = process.rank;
}

static bool note_if_wanted(sidetrace_capture *capture, unsigned index)
{
    const struct source *source = source_at(index);
    struct sidetrace_source_call why = {0};
    uint64_t activities = capture->request.activities;
    if (!capture->request.stacks)
        activities &= ~SIDETRACE_PYTHON_FUNCTION; /* as in Kineto, it only lets them through */
    if (!(source->table.activities & activities))
        return false;
    if (!source->is_absent || !source->is_absent(source->table.context, &why)) {
        capture->uses[index].is_wanted = true;
        return true;
    }
    struct sidetrace_source_report *entry =
        &capture->report.sources[capture->report.source_count++];
    entry->status = SIDETRACE_STATUS_UNAVAILABLE;
    COPY_STRING(entry->name, source->name);
    COPY_STRING(entry->reason, why.reason);
    COPY_STRING(entry->message, why.message);
    return false;
}

static void refuse(sidetrace_capture *capture, const char *reason, const char *message)
{
    capture->final = capture->report;
    report_set_outcome(&capture->final, SIDETRACE_OUTCOME_REJECTED, SIDETRACE_STAGE_PENDING, reason,
                       "%s", message);
    capture->pool = NULL;
    capture->lifecycle.is_retired = true;
    capture_publish(capture);
}

/* False if the capture was refused, and so does not keep the pool. */
static bool admit(sidetrace_capture *capture, const struct capture_options *options,
                  bool has_controller)
{
    HOLD(&captures_lock);
    size_t unfinished = 0;
    size_t looking_back = 0;
    sidetrace_capture **tail = &captures.oldest;
    for (; *tail; tail = &(*tail)->next) {
        unfinished += !(*tail)->is_finished;
        looking_back += !(*tail)->is_finished && (*tail)->looks_back;
    }
    *tail = capture;
    /* With no source to wait for, the window can begin before any other thread has run. */
    bool has_sources = false;
    for (unsigned index = 0; index < sources_count() && !capture->looks_back; index++)
        has_sources |= note_if_wanted(capture, index);
    if (!capture->is_segment)
        notify_stage(SIDETRACE_STAGE_PENDING, &capture->report);
    struct window_waits waits = {.for_sources = has_sources && !options->opens_at_once,
                                 .gives_way = capture->is_segment,
                                 .for_ranks = capture->is_held,
                                 .for_children = children_exist() && !options->opens_at_once};

    if (captures.is_finishing)
        refuse(capture, "exit", "The job is exiting.");
    else if (!capture->pool)
        refuse(capture, "resources",
               "There is no memory for the buffer. Ask again with a smaller buffer_size.");
    else if (!has_controller)
        refuse(capture, "resources",
               "The job cannot start a thread. Raise its limits and ask again.");
    else if (unfinished >= MAX_UNFINISHED)
        refuse(capture, "busy",
               "32 earlier captures are still being written. Wait for them, and check the disk.");
    else if (capture->looks_back && !flight_ring())
        refuse(capture, "no_flight",
               "The flight recorder is off. Start the job with 'sidetrace run --flight'.");
    else if (options->refusal)
        refuse(capture, "limit", options->refusal);
    else if (capture->looks_back && looking_back >= MAX_LOOKING_BACK &&
             strcmp(capture->reason.trigger, "crash") != 0)
        refuse(capture, "busy", "4 snapshots are still being written. Wait for them.");
    else if (capture->looks_back)
        window_init_past(&capture->window, &capture->request, capture->pool);
    else if (!window_admit(&capture->window, &capture->request, capture->pool, waits))
        refuse(capture, "busy",
               "Another capture is under way in this process. Wait for it, or stop it.");
    return !capture->is_finished;
}

int capture_submit(const struct sidetrace_request *request, struct capture_options options,
                   sidetrace_capture **handle, struct error *error)
{
    struct sidetrace_request accepted;
    if (request_accept(&accepted, request, error) != 0)
        return error->code;
    sidetrace_capture *capture = calloc(1, sizeof *capture);
    if (!capture)
        return error_system(error, -ENOMEM, "cannot start a capture");
    int err = path_absolute(capture->output, accepted.output ? accepted.output : ".");
    if (err) {
        free(capture);
        return error_set(error, -EINVAL,
                         "output: cannot find the path from the working directory: %s",
                         strerror(-err));
    }
    capture->request = accepted;
    capture->request.output = capture->output;
    capture->is_for_parent = options.is_for_parent;
    capture->add_rank = options.add_rank;
    capture->output_is_file = options.output_is_file;
    capture->converted_by = options.client_converts ? CLIENT_EXPECTED : CONVERTED_BY_JOB;
    capture->fork_depth = fork_depth();
    capture->has_handle = true;
    capture->source_error_stage = SIDETRACE_STAGE_DONE;
    capture->stage_began_ns = monotonic_ns();
    capture->asked = clock_pair_now();
    capture->reason = options.reason;
    capture->looks_back = request_looks_back(&accepted) || options.reason.trigger[0];
    capture->is_held = options.hold && !capture->looks_back;
    capture->is_segment = capture->has_drain = capture->is_seen = options.ring != NULL;
    capture_name_report(&capture->report);
    capture->report.clock_offset_ns = options.clock.offset_ns;
    capture->report.clock_error_ns = options.clock.error_ns;
    if (options.id)
        COPY_STRING(capture->report.id, options.id);
    hooks_run_at_exit();
    bool has_controller = controller_start() == 0;
    struct pool *pool =
        options.ring ? options.ring
                     : pool_create(capture->looks_back ? POOL_MIN_SIZE : accepted.buffer_size,
                                   &controller_wakeup);
    capture->pool = pool;
    sink_init(&capture->sink, pool, &capture->window);
    if (admit(capture, &options, has_controller))
        eventcount_notify(&controller_wakeup);
    else if (pool && !options.ring)
        pool_destroy(pool);
    *handle = capture;
    return 0;
}

int sidetrace_capture_start(const struct sidetrace_request *request, sidetrace_capture **capture)
{
    KEEP_ERRNO();
    if (!capture)
        return -EINVAL;
    *capture = NULL;
    struct error error = {0};
    process_read_environment();
    if (capture_submit(request, (struct capture_options){0}, capture, &error) != 0)
        notify_log(SIDETRACE_LOG_INFO, "request refused: %s", error.text);
    return error.code;
}

int capture_add_source(const struct sidetrace_source *source, source_absence *is_absent)
{
    HOLD(&captures_lock);
    int index = sources_add(source, &controller_wakeup);
    if (index < 0)
        return index;
    source_at((unsigned)index)->is_absent = is_absent;
    for (sidetrace_capture *capture = captures.oldest; capture; capture = capture->next) {
        if (capture->is_finished)
            continue;
        struct window window;
        window_advance_and_copy(&capture->window, &window);
        if (window.schedule.phase != WINDOW_CLOSED && note_if_wanted(capture, (unsigned)index))
            window_set_ready(&capture->window, false);
    }
    eventcount_notify(&controller_wakeup);
    return 0;
}

int sidetrace_source_register(const struct sidetrace_source *source)
{
    return capture_add_source(source, NULL);
}

static void forget_parent(void)
{
    lock_reset(&captures_lock);
    captures.oldest = NULL;
    captures.controller = 0;
    captures.is_finishing = captures.has_finished = false;
    captures.on_progress = NULL;
    captures.latest_began_ns = 0;
    sources_forget_parent();
}

ON_FORK(FORK_CAPTURES, forget_parent)
