#include "flight/recorder.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "children/child_side.h"
#include "flight/handoff.h"
#include "flight/memory_trigger.h"
#include "flight/options.h"
#include "flight/segments.h"
#include "flight/snapshot.h"
#include "flight/triggers.h"
#include "memory/live_blocks.h"
#include "protocol/sockets.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/role.h"
#include "runtime/thread.h"

#define READY_TIMEOUT_NS (60 * SECOND)

/* What `sidetrace run` has set. Fixed once the library is loaded. */
static struct {
    bool is_wanted;
    struct sidetrace_flight options;
    char output[PATH_MAX];
    char directory[PATH_MAX];
    char keeper[SOCKET_NAME_SIZE];
} of_run;

/* Guards `flight`. */
static struct lock lock = LOCK_INIT(LOCK_FLIGHT);
static struct flight {
    struct triggers triggers;
    struct memory_trigger memory;
    char output[PATH_MAX];
    uint64_t history_cursor;
    bool has_thread;
    bool is_programs; /* it has turned the recorder on or off itself, so the role has no say */
    bool is_exiting;
    sidetrace_capture *crash; /* the snapshot of an uncaught exception, or NULL */
} flight;

static int save(const struct trigger *trigger, sidetrace_capture **handle)
{
    return snapshot_save(trigger, &flight.triggers.options, handle);
}

static void watch_steps(bool is_end)
{
    static struct timed_step ended[STEP_HISTORY];
    size_t count = window_read_history(&flight.history_cursor, ended);
    struct step_status steps = window_step_status();
    atomic_store(&segments_ring()->header->step, steps.position.number);
    for (size_t at = 0; at < count; at++)
        triggers_add_step(&flight.triggers, ended[at], steps.moment.now_ns);
    for (struct trigger trigger; triggers_next(&flight.triggers, &steps, is_end, &trigger);)
        save(&trigger, NULL);
    struct trigger trigger;
    if (memory_trigger_next(&flight.memory, &flight.triggers.options, &trigger))
        save(&trigger, NULL);
}

static void turn_off(void)
{
    if (segments_are_on())
        watch_steps(true);
    live_blocks_keep(false);
    segments_stop();
    segments_set_needs_saving(false);
    if (segments_ring())
        atomic_store(&segments_ring()->header->is_off, true);
}

/* Whether it is on after that. */
static bool follow_role(void)
{
    if (!segments_are_on())
        return false;
    bool is_rank = role_of(role_facts()) == PROCESS_RANK;
    segments_set_needs_saving(is_rank);
    if (!is_rank && !flight.is_programs)
        turn_off();
    return segments_are_on();
}

static void *run_flight_thread(void *unused)
{
    thread_become_background("sidetrace-ring");
    for (struct eventcount *wakeup = &segments_ring()->pool->drain_wakeup;;) {
        uint32_t seen = eventcount_read(wakeup);
        int64_t next_ns = segments_tend();
        step_rusage_set_own_bytes(ring_resident_bytes(segments_ring()));
        step_rusage_sample_memory();
        lock_take(&lock);
        if (follow_role())
            watch_steps(false);
        lock_give(&lock);
        eventcount_wait(wakeup, seen, next_ns);
    }
    return unused;
}

/* The options have been accepted, and their output is absolute. */
static int turn_on(const struct sidetrace_flight *options, struct error *error)
{
    int ring_fd = -1;
    if (flight.is_exiting)
        return 0;
    live_blocks_keep(options->memory != 0);
    segments_start(options, &ring_fd, error);
    if (segments_ring() && options->memory != 0)
        live_blocks_move_to(segments_ring()->blocks);
    if (ring_fd >= 0) {
        handoff_send_ring(of_run.directory, of_run.keeper, ring_fd);
        close(ring_fd);
    }
    if (error->code != 0)
        return error->code;
    COPY_STRING(flight.output, options->output);
    flight.triggers = (struct triggers){.options = *options, .began_ns = monotonic_ns()};
    flight.triggers.options.output = flight.output;
    window_read_history(&flight.history_cursor, (struct timed_step[STEP_HISTORY]){0});
    int err = flight.has_thread ? 0 : thread_start(run_flight_thread, NULL);
    if (err) {
        turn_off();
        return error_system(error, err, "cannot start the flight recorder's thread");
    }
    flight.has_thread = true;
    follow_role();
    eventcount_notify(&segments_ring()->pool->drain_wakeup);
    return 0;
}

static int accept_options(struct sidetrace_flight *options, char output[PATH_MAX],
                          const struct sidetrace_flight *given, struct error *error)
{
    if (flight_options_accept(options, given, error) != 0)
        return error->code;
    if (path_absolute(output, options->output) != 0)
        return error_set(error, -EINVAL,
                         "output: the path is too long, or the working directory is gone");
    options->output = output;
    return 0;
}

void flight_read_environment(void)
{
    const char *wish = getenv(FLIGHT_VARIABLE);
    const char *keeper = secure_getenv(KEEPER_VARIABLE);
    struct sidetrace_flight given;
    struct error error = {0};
    if (!wish || strcmp(wish, "1") != 0)
        return;
    of_run.is_wanted = flight_options_from_environment(&given, &error) == 0 &&
                       accept_options(&of_run.options, of_run.output, &given, &error) == 0;
    if (!of_run.is_wanted)
        notify_log(SIDETRACE_LOG_ERROR, "the flight recorder is off: %s", error.text);
    live_blocks_keep(of_run.is_wanted && of_run.options.memory != 0);
    if (keeper && sockets_directory_name(of_run.directory, &error) == 0)
        COPY_STRING(of_run.keeper, keeper);
}

void flight_start_for_rank(void)
{
    struct error error = {0};
    if (!of_run.is_wanted)
        return;
    child_wake();
    HOLD(&lock);
    if (flight.is_programs || segments_are_on())
        return;
    if (turn_on(&of_run.options, &error) != 0)
        notify_log(SIDETRACE_LOG_ERROR, "the flight recorder is off: %s", error.text);
    if (segments_ring())
        segments_note_unawaited_start();
}

static int start_for_program(const struct sidetrace_flight *given, struct error *error)
{
    struct sidetrace_flight options;
    char output[PATH_MAX];
    if (accept_options(&options, output, given, error) != 0)
        return error->code;
    process_read_environment();
    child_wake();
    HOLD(&lock);
    if (segments_ring() && given && given->ring_size != 0 &&
        given->ring_size != segments_ring()->header->size)
        return error_set(error, -EINVAL, "ring_size: cannot change once the ring is made");
    flight.is_programs = true;
    return turn_on(&options, error);
}

int sidetrace_start_flight(const struct sidetrace_flight *options, char *message,
                           size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    int64_t deadline_ns = monotonic_ns() + READY_TIMEOUT_NS;
    if (start_for_program(options, &error) == 0)
        while (segments_are_starting() && monotonic_ns() < deadline_ns)
            nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    return error_export(&error, message, message_size);
}

void sidetrace_stop_flight(void)
{
    KEEP_ERRNO();
    HOLD(&lock);
    flight.is_programs = true;
    turn_off();
}

void flight_hear(const struct trigger *trigger)
{
    HOLD(&lock);
    struct trigger heard = *trigger;
    heard.is_heard = true;
    snapshot_reason_use_indices(&heard.reason);
    if (!follow_role())
        return;
    watch_steps(false); /* its own account comes first */
    struct step_status steps = window_step_status();
    if (heard.reason.named_unix_ns > 0)
        heard.age_ns = MAX(clock_ns(CLOCK_REALTIME) - heard.reason.named_unix_ns, 0);
    if (triggers_hear(&flight.triggers, &heard, &steps))
        save(&heard, NULL);
    watch_steps(false);
}

static int save_for_program(const char *name, const char *message, sidetrace_capture **capture)
{
    struct trigger trigger = {0};
    COPY_STRING(trigger.reason.trigger, name);
    COPY_STRING(trigger.reason.message, message);
    triggers_note_snapshot(&flight.triggers, monotonic_ns());
    return save(&trigger, capture);
}

int sidetrace_snapshot(const char *reason, sidetrace_capture **capture)
{
    KEEP_ERRNO();
    HOLD(&lock);
    return save_for_program("snapshot", reason && *reason ? reason : "The program asked.", capture);
}

bool sidetrace_private_flight_is_on(void)
{
    return segments_are_on();
}

void sidetrace_private_crashed(const char *message)
{
    KEEP_ERRNO();
    role_await_announcements();
    HOLD(&lock);
    flight.memory.failed_ns = monotonic_ns(); /* this snapshot tells of it */
    if (message && follow_role() && !flight.crash)
        save_for_program("crash", message, &flight.crash);
}

/* The ring is not marked as off, since the snapshots that are under way end before now. */
static void save_last_steps(void)
{
    HOLD(&lock);
    flight.is_exiting = true;
    if (segments_are_on())
        watch_steps(true);
    segments_stop();
}

/* A job that had no memory left to save its crash with leaves that to the ring's keeper. */
static void end_well(void)
{
    struct sidetrace_report report = {.size = sizeof report};
    HOLD(&lock);
    segments_set_needs_saving(flight.crash &&
                              sidetrace_capture_report(flight.crash, &report) == 0 &&
                              report.outcome == SIDETRACE_OUTCOME_REJECTED);
}

static void forget_parent(void)
{
    lock_reset(&lock);
    flight = (struct flight){0};
    step_rusage_set_own_bytes(0);
}

ON_EXIT(EXIT_FLIGHT_SNAPSHOTS, save_last_steps)
ON_EXIT(EXIT_FLIGHT, end_well)
ON_FORK(FORK_FLIGHT, forget_parent)
