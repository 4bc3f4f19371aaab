#include "flight/recorder.h"

#include <unistd.h>

#include "base/files.h"
#include "capture/state.h"
#include "children/parent_side.h"
#include "flight/options.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/identity.h"
#include "runtime/lock.h"
#include "runtime/thread.h"

#define WATCH_EVERY_NS (100 * MILLISECOND)
#define READY_TIMEOUT_NS (60 * SECOND)

/* Guards `flight`, and the ring header's info and output. */
static struct lock lock = LOCK_INIT(LOCK_FLIGHT);
/* Guards the rest of the ring. It is held while memory is copied, never across I/O. */
static struct lock ring_lock = LOCK_INIT(LOCK_RING);

static struct flight {
    struct ring ring;
    int64_t ring_size;
    struct flight_links links;
    struct triggers triggers;
    uint64_t history_cursor;
    sidetrace_capture *segment;
    int64_t dry_ns; /* when it was last found dry */
    bool has_keeper;
} flight;

/* Stored after the ring is made, and loaded before it is used; sequentially consistent. */
static struct ring *_Atomic shared_ring;
static _Atomic bool is_on;

const struct ring *flight_ring(void)
{
    return atomic_load(&shared_ring);
}

struct pool *flight_recording_pool(void)
{
    return atomic_load(&is_on) ? flight_ring()->pool : NULL;
}

void flight_wake(void)
{
    const struct ring *ring = flight_ring();
    if (ring)
        eventcount_notify(&ring->pool->drain_wakeup);
}

void flight_link(struct flight_links links)
{
    HOLD(&lock);
    flight.links = links;
}

int flight_take_excerpt(struct excerpt *excerpt, const struct look *look)
{
    HOLD(&ring_lock);
    return flight_ring() ? excerpt_take(excerpt, flight_ring(), look) : -ENOENT;
}

bool flight_find_places(struct thread_places *places)
{
    struct excerpt excerpt = {0};
    bool is_found =
        atomic_load(&is_on) &&
        flight_take_excerpt(&excerpt, &(struct look){clock_pair_now(), .last_ns = 1}) == 0;
    if (is_found)
        explain_places(&excerpt, places);
    excerpt_free(&excerpt);
    return is_found;
}

static bool segment_is_open(void)
{
    struct window window;
    if (flight.segment)
        window_advance_and_copy(&flight.segment->window, &window);
    return flight.segment && flight.segment->pool && window.schedule.phase == WINDOW_OPEN;
}

/* A source that is still starting has lost nothing that the ring could have had. */
static void note_sources(struct sidetrace_report *report)
{
    HOLD(&captures_lock);
    report->source_count = flight.segment->report.source_count;
    for (size_t at = 0; at < report->source_count; at++) {
        report->sources[at] = flight.segment->report.sources[at];
        if (report->sources[at].status == SIDETRACE_STATUS_RUNNING)
            report->sources[at].status = SIDETRACE_STATUS_OK;
    }
}

static void note_process(const struct step_status *steps)
{
    struct ring_header *header = flight.ring.header;
    struct process_identity process = process_identify();
    header->info.process = process.facts;
    header->info.report.rank = process.rank;
    COPY_STRING(header->info.report.step_source, steps->source);
    if (segment_is_open())
        note_sources(&header->info.report);
    bool is_worker = !steps->moment.has_stepped && process_is_a_worker();
    flight.triggers.may_never_step =
        is_worker ||
        (!steps->moment.has_stepped && process.rank_origin == RANK_NONE && children_exist());
    atomic_store(&header->needs_saving, atomic_load(&is_on) && !is_worker);
}

void flight_add_sources(struct sidetrace_report *report)
{
    HOLD(&lock);
    struct sidetrace_report *known = &flight.ring.header->info.report;
    if (segment_is_open())
        note_sources(known);
    report->source_count = known->source_count;
    memcpy(report->sources, known->sources, sizeof report->sources);
}

static void end_segment(void)
{
    sidetrace_capture_stop(flight.segment);
    sidetrace_capture_release(flight.segment);
    flight.segment = NULL;
}

/* It is refused while an ordinary capture has the recorder. */
static void begin_segment(void)
{
    const struct sidetrace_flight *options = &flight.triggers.options;
    struct pool *pool = flight.ring.pool;
    end_segment();
    lock_take(&ring_lock);
    if (flight.ring.header->is_off || atomic_load(&pool->dryness) != POOL_NOT_DRY)
        flight.ring.header->lost_ticks = clock_ticks();
    flight.ring.header->is_off = false;
    lock_give(&ring_lock);
    pool_renew(pool);
    /* Of the groups, these two cost too much to come unasked. */
    uint64_t named =
        (options->activities & SIDETRACE_CPU) == SIDETRACE_CPU ? 0 : options->activities;
    struct sidetrace_request request =
        SIDETRACE_REQUEST(.activities = options->activities, .output = options->output,
                          .shapes = options->shapes != 0,
                          .stacks = (named & SIDETRACE_PYTHON_FUNCTION) != 0,
                          .memory = (named & SIDETRACE_CPU_INSTANT_EVENT) != 0);
    if (capture_submit(&request, (struct capture_options){.ring = pool, .opens_at_once = true},
                       &flight.segment, &(struct error){0}) != 0)
        flight.segment = NULL;
}

static int save(const struct trigger *trigger, sidetrace_capture **handle)
{
    return saving_begin(trigger, flight_ring() ? &flight.triggers.options : NULL,
                        flight.links.spread, handle);
}

static void watch(bool is_end)
{
    static struct timed_step ended[STEP_HISTORY];
    size_t count = window_read_history(&flight.history_cursor, ended);
    struct step_status steps = window_step_status();
    for (size_t at = 0; at < count; at++)
        triggers_add_step(&flight.triggers, ended[at], steps.moment.now_ns);
    note_process(&steps);
    for (struct trigger trigger; triggers_next(&flight.triggers, &steps, is_end, &trigger);)
        save(&trigger, NULL);
}

/* A ring that is dry again and again must not keep the sources starting and stopping. */
static bool may_begin_segment(void)
{
    if (atomic_load(&flight.ring.pool->dryness) == POOL_NOT_DRY)
        return true;
    if (flight.dry_ns != 0 && monotonic_ns() - flight.dry_ns < SECOND)
        return false;
    if (flight.dry_ns == 0)
        notify_log(
            SIDETRACE_LOG_WARNING,
            "the flight recorder has a gap: its ring is too small for so many threads or events");
    flight.dry_ns = monotonic_ns();
    return true;
}

/* Returns when to come again. */
static int64_t keep(void)
{
    lock_take(&ring_lock);
    ring_make_room(&flight.ring);
    ring_note_clocks(&flight.ring);
    lock_give(&ring_lock);
    step_rusage_sample_memory();
    HOLD(&lock);
    if (!atomic_load(&is_on))
        return NEVER;
    if (!segment_is_open() && !window_step_status().is_taken && may_begin_segment())
        begin_segment();
    watch(false);
    return monotonic_ns() + WATCH_EVERY_NS;
}

static void *run_keeper(void *unused)
{
    thread_become_background("sidetrace-ring");
    for (struct eventcount *wakeup = &flight_ring()->pool->drain_wakeup;;) {
        uint32_t seen = eventcount_read(wakeup);
        eventcount_wait(wakeup, seen, keep());
    }
    return unused;
}

static int make_ring(const struct sidetrace_flight *options, struct error *error)
{
    int fd = ring_create(&flight.ring, options->ring_size, &controller_wakeup, error);
    if (error->code != 0)
        return error->code;
    if (options->activities & SIDETRACE_GPU) /* now, while it is still in one piece */
        pool_lend(flight.ring.pool, &(size_t){0});
    flight.ring_size = options->ring_size;
    capture_name_report(&flight.ring.header->info.report);
    atomic_store(&shared_ring, &flight.ring);
    if (fd >= 0 && flight.links.hand_over)
        flight.links.hand_over(fd);
    if (fd >= 0)
        close(fd);
    return 0;
}

int flight_start(const struct sidetrace_flight *given, struct error *error)
{
    struct sidetrace_flight options;
    char output[PATH_MAX];
    if (flight_options_accept(&options, given, error) != 0)
        return error->code;
    if (path_absolute(output, options.output) != 0)
        return error_set(error, -EINVAL,
                         "output: the path is too long, or the working directory is gone");
    process_read_environment();
    HOLD(&lock);
    if (!flight_ring() && make_ring(&options, error) != 0)
        return error->code;
    if (given && given->ring_size != 0 && given->ring_size != flight.ring_size)
        return error_set(error, -EINVAL, "ring_size: cannot change once the ring is made");
    if ((options.activities & SIDETRACE_GPU) && flight.ring.pool->lent_chunks == 0)
        return error_set(error, -EINVAL,
                         "activities: the GPU's must be chosen when the ring is made");
    int err = flight.has_keeper ? 0 : thread_start(run_keeper, NULL);
    if (err)
        return error_system(error, err, "cannot start the flight recorder's thread");
    flight.has_keeper = true;
    COPY_STRING(flight.ring.header->output, output);
    options.output = flight.ring.header->output;
    flight.triggers = (struct triggers){.options = options, .began_ns = monotonic_ns()};
    window_read_history(&flight.history_cursor, (struct timed_step[STEP_HISTORY]){0});
    atomic_store(&is_on, true);
    begin_segment();
    watch(false);
    flight_wake();
    return 0;
}

static bool is_starting(void)
{
    HOLD(&lock);
    if (!segment_is_open())
        return false;
    lock_take(&captures_lock);
    bool is_ready = flight.segment->is_ready;
    lock_give(&captures_lock);
    return !is_ready;
}

int sidetrace_start_flight(const struct sidetrace_flight *options, char *message,
                           size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    int64_t deadline_ns = monotonic_ns() + READY_TIMEOUT_NS;
    if (flight_start(options, &error) == 0)
        while (is_starting() && monotonic_ns() < deadline_ns)
            nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    return error_export(&error, message, message_size);
}

static void turn_off(void)
{
    if (atomic_load(&is_on))
        watch(true);
    atomic_store(&is_on, false);
    end_segment();
}

void flight_end_well(void)
{
    const struct ring *ring = flight_ring();
    if (ring)
        atomic_store(&ring->header->needs_saving, false);
}

void sidetrace_stop_flight(void)
{
    KEEP_ERRNO();
    HOLD(&lock);
    turn_off();
    flight_end_well();
    lock_take(&ring_lock);
    if (flight_ring())
        flight.ring.header->is_off = true;
    lock_give(&ring_lock);
}

void flight_finish(void)
{
    lock_take(&lock);
    turn_off();
    lock_give(&lock);
    saving_finish();
}

void flight_hear(const struct trigger *trigger)
{
    HOLD(&lock);
    struct trigger heard = *trigger;
    heard.is_heard = true;
    if (!atomic_load(&is_on))
        return;
    watch(false); /* its own account comes first */
    struct step_status steps = window_step_status();
    if (triggers_hear(&flight.triggers, &heard, &steps))
        save(&heard, NULL);
    watch(false);
}

static int save_for_program(const char *name, const char *message, sidetrace_capture **capture)
{
    struct trigger trigger = {0};
    COPY_STRING(trigger.reason.trigger, name);
    COPY_STRING(trigger.reason.message, message);
    HOLD(&lock);
    triggers_note_snapshot(&flight.triggers, monotonic_ns());
    return save(&trigger, capture);
}

int sidetrace_snapshot(const char *reason, sidetrace_capture **capture)
{
    KEEP_ERRNO();
    return save_for_program("snapshot", reason && *reason ? reason : "The program asked.", capture);
}

void sidetrace_private_crashed(const char *message)
{
    KEEP_ERRNO();
    if (atomic_load(&is_on) && message)
        save_for_program("crash", message, NULL);
}

static void forget_parent(void)
{
    lock_reset(&lock);
    lock_reset(&ring_lock);
    atomic_store(&is_on, false);
    atomic_store(&shared_ring, NULL);
    flight = (struct flight){.links = flight.links};
}

ON_FORK(FORK_FLIGHT, forget_parent)
ON_EXIT(EXIT_FLIGHT_SNAPSHOTS, flight_finish)
ON_EXIT(EXIT_FLIGHT, flight_end_well)
