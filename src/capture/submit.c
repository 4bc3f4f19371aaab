/* Takes in requests and sources, on the caller's thread and without waiting. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/files.h"
#include "capture/controller.h"
#include "capture/sources.h"
#include "capture/state.h"
#include "model/report.h"
#include "request/fields.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/identity.h"
#include "runtime/lock.h"
#include "runtime/thread.h"

/* Bounds memory and threads while a disk is stalled. */
enum { MAX_UNFINISHED = 32 };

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

/* Returns whether the window must wait for the source. */
static bool note_if_wanted(sidetrace_capture *capture, unsigned index)
{
    const struct source *source = source_at(index);
    struct sidetrace_source_call why = {.sink = &capture->sink, .request = &capture->request};
    uint64_t activities = capture->request.activities;
    if (!capture->request.stacks)
        activities &= ~SIDETRACE_PYTHON_FUNCTION; /* as in Kineto, it only lets them through */
    if (!(source->table.activities & activities))
        return false;
    if (!source->traits.is_absent || !source->traits.is_absent(source->table.context, &why)) {
        capture->uses[index].is_wanted = true;
        return !source->traits.has_no_events;
    }
    if (!why.reason[0])
        return false;
    struct sidetrace_source_report entry = {.status = SIDETRACE_STATUS_UNAVAILABLE};
    COPY_STRING(entry.name, source->name);
    COPY_STRING(entry.reason, why.reason);
    COPY_STRING(entry.message, why.message);
    report_add_source(&capture->report, &entry);
    return false;
}

/* Needs captures_lock. */
static void check_room(const struct capture_kind *kind, struct report_facts *refusal)
{
    unsigned unfinished = 0;
    unsigned of_kind = 0;
    for (const sidetrace_capture *other = captures.oldest; other; other = other->next) {
        unfinished += !other->is_finished;
        of_kind += !other->is_finished && other->kind == kind;
    }
    if (unfinished >= MAX_UNFINISHED)
        facts_add_detail(refusal, REASON_TOO_MANY_UNWRITTEN, SIDETRACE_STAGE_PENDING,
                         "%u earlier captures", unfinished);
    if (kind->max_unfinished != 0 && of_kind >= kind->max_unfinished)
        facts_add_detail(refusal, REASON_TOO_MANY_UNWRITTEN, SIDETRACE_STAGE_PENDING, "%u %s",
                         of_kind, kind->plural);
    if (captures.is_finishing)
        facts_add(refusal, REASON_EXITING, SIDETRACE_STAGE_PENDING);
}

/* False if the capture was refused, and so does not keep the pool. */
static bool admit(sidetrace_capture *capture, struct window_waits waits, enum reason refusal)
{
    const struct capture_kind *kind = capture->kind;
    struct report_facts facts = {.reason = refusal};
    HOLD(&captures_lock);
    check_room(kind, &facts);
    sidetrace_capture **tail = &captures.oldest;
    while (*tail)
        tail = &(*tail)->next;
    *tail = capture;
    /* With no source to wait for, the window can begin before any other thread has run. */
    for (unsigned index = 0; index < sources_count() && kind->window != WINDOW_PAST; index++)
        waits.for_sources |= note_if_wanted(capture, index) && !kind->opens_at_once;
    if (capture->has_own_pool)
        notify_stage(SIDETRACE_STAGE_PENDING, &capture->report);
    if (facts.reason == REASON_NONE &&
        window_admit(&capture->window, kind->window, &capture->request, capture->pool, waits))
        return true;
    facts_add(&facts, REASON_BUSY, SIDETRACE_STAGE_PENDING);
    capture->final = capture->report;
    report_settle(&capture->final, &facts);
    capture->pool = NULL;
    capture->lifecycle.is_retired = true;
    capture_publish(capture);
    return false;
}

static size_t state_size(const struct drain_hooks *hooks)
{
    size_t unit = _Alignof(max_align_t);
    return hooks ? (hooks->state_size + unit - 1) / unit * unit : 0;
}

static sidetrace_capture *allocate(const struct capture_options *options)
{
    const struct capture_kind *kind = options->kind;
    size_t size = sizeof(sidetrace_capture);
    for (size_t at = 0; at < MAX_DRAIN_HOOKS; at++)
        size += state_size(kind->hooks[at]);
    sidetrace_capture *capture = calloc(1, size);
    if (!capture)
        return NULL;
    char *state = (char *)(capture + 1);
    for (size_t at = 0; at < MAX_DRAIN_HOOKS; state += state_size(kind->hooks[at++]))
        capture->states[at] = state;
    if (options->state)
        memcpy(capture->states[0], options->state, kind->hooks[0]->state_size);
    return capture;
}

static void take_options(sidetrace_capture *capture, const struct capture_options *options)
{
    capture->kind = options->kind;
    capture->log = options->log;
    capture->add_rank = options->add_rank;
    capture->output_is_file = options->output_is_file;
    capture->has_own_pool = !options->pool;
    capture->converted_by = options->client_converts ? CLIENT_EXPECTED : CONVERTED_BY_JOB;
    capture->wants_version_1 = options->wants_version_1;
    capture->fork_depth = fork_depth();
    capture->has_handle = true;
    capture->is_seen = !capture->has_own_pool;
    capture->is_held = options->hold && options->kind->window == WINDOW_REQUESTED;
    capture->stage_began_ns = monotonic_ns();
    capture->asked = clock_pair_now();
    capture_name_report(&capture->report);
    capture->report.clock_offset_ns = options->clock.offset_ns;
    capture->report.clock_error_ns = options->clock.error_ns;
    if (options->id)
        COPY_STRING(capture->report.id, options->id);
}

static struct window_waits waits_of(const sidetrace_capture *capture)
{
    struct window_waits waits = {.for_ranks = capture->is_held};
    for (size_t at = 0; at < MAX_DRAIN_HOOKS; at++) {
        const struct drain_hooks *hooks = capture->kind->hooks[at];
        waits.for_drain |= hooks && hooks->delays_start && hooks->delays_start();
    }
    return waits;
}

int capture_submit(const struct sidetrace_request *request, struct capture_options options,
                   sidetrace_capture **handle, struct error *error)
{
    struct sidetrace_request accepted;
    if (request_accept(&accepted, request, error) != 0)
        return error->code;
    sidetrace_capture *capture = allocate(&options);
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
    if (options.wants_version_1) /* it has no place for them */
        capture->request.sample_rate = SIDETRACE_OFF;
    take_options(capture, &options);
    captures_finish_at_exit();
    int64_t size = options.kind->window == WINDOW_PAST ? POOL_MIN_SIZE : accepted.buffer_size;
    struct pool *pool = options.pool ? options.pool : pool_create(size, &controller_wakeup);
    if (pool && options.gate)
        pool->gate = options.gate;
    capture->pool = pool;
    sink_init(&capture->sink, pool, &capture->window);
    capture->sink.takes_xspace = capture->has_own_pool && !options.wants_version_1;
    enum reason refusal = !pool                     ? REASON_NO_BUFFER
                          : controller_start() != 0 ? REASON_NO_THREAD
                                                    : options.refusal;
    struct window_waits waits = waits_of(capture);
    waits.yields = options.yields;
    if (admit(capture, waits, refusal))
        eventcount_notify(&controller_wakeup);
    else if (pool && !options.pool)
        pool_destroy(pool);
    *handle = capture;
    return 0;
}

int capture_add_source(const struct sidetrace_source *source, struct source_traits traits)
{
    HOLD(&captures_lock);
    int index = sources_add(source, &controller_wakeup);
    if (index < 0)
        return index;
    source_at((unsigned)index)->traits = traits;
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
    return capture_add_source(source, (struct source_traits){0});
}

static void forget_parent(void)
{
    lock_reset(&captures_lock);
    captures.oldest = NULL;
    captures.controller = 0;
    captures.is_finishing = captures.has_finished = false;
    captures.on_progress = NULL;
    captures.background_wakeup = NULL;
    captures.latest_began_ns = 0;
    sources_forget_parent();
}

ON_FORK(FORK_CAPTURES, forget_parent)
