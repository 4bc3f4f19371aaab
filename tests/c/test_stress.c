/* Real threads race to end each capture, by step, deadline, full buffer, stop, cancel and exit,
 * while a source is slow to stop. STRESS_CAPTURES and STRESS_SEED choose the runs. */
#include "support.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/lifecycle.h"
#include "model/report.h"

enum { CAPTURES_PER_PROCESS = 10, RACE_MICROSECONDS = 2000, JOB_STATUS = 42 };
enum racer { STEPPER, FLOODER, TOGGLER, STOPPER, SECOND_STOPPER, CANCELLER, RACERS };

static _Atomic int64_t seed;
static _Atomic int calls[CALL_RELEASE + 1];
static _Atomic int requests;
static _Atomic int reports;

/* cmocka's assertions work only on the test's own thread. */
static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "with STRESS_SEED=%" PRId64 ": %s\n", seed, what);
    _exit(1);
}

/* The source's context is a plain variable, so that TSan also sees calls that overlap. */
static int note_call(enum source_call *last, enum source_call call, unsigned may_follow)
{
    require(call != CALL_STOP || *last != CALL_STOP, "a source was stopped twice");
    require(may_follow >> *last & 1, "a source's calls came out of order");
    *last = call;
    if (call == CALL_STOP)
        usleep(500);
    calls[call]++;
    return 0;
}

#define DEFINE_CALL(name, call, first, second)                            \
    static int name(void *context, struct sidetrace_source_call *details) \
    {                                                                     \
        (void)details;                                                    \
        return note_call(context, call, 1U << (first) | 1U << (second));  \
    }

DEFINE_CALL(prepare, CALL_PREPARE, CALL_NONE, CALL_RELEASE)
DEFINE_CALL(start, CALL_START, CALL_PREPARE, CALL_PREPARE)
DEFINE_CALL(toggle, CALL_TOGGLE, CALL_START, CALL_TOGGLE)
DEFINE_CALL(stop, CALL_STOP, CALL_START, CALL_TOGGLE)
DEFINE_CALL(flush, CALL_FLUSH, CALL_STOP, CALL_STOP)
DEFINE_CALL(release, CALL_RELEASE, CALL_PREPARE, CALL_FLUSH)

static void count_report(void *context, enum sidetrace_stage entered,
                         const struct sidetrace_report *report)
{
    (void)context;
    if (entered != SIDETRACE_STAGE_DONE)
        return;
    require(report->outcome != SIDETRACE_OUTCOME_RUNNING, "a final report has no outcome");
    require((report->outcome == SIDETRACE_OUTCOME_COMPLETE) == !report->reason[0],
            "a report's outcome and reason disagree");
    require(outcome_has_trace(report->outcome) == (access(report->output, F_OK) == 0),
            "a report's outcome and file disagree");
    require(report->outcome != SIDETRACE_OUTCOME_COMPLETE || report->dropped == 0,
            "a capture that lost events is called complete");
    unlink(report->output);
    reports++;
}

static void check_totals(void)
{
    require(calls[CALL_STOP] == calls[CALL_START], "stops and starts differ");
    require(calls[CALL_RELEASE] == calls[CALL_PREPARE], "releases and prepares differ");
    require(reports == requests, "reports and requests differ");
}

struct entrant {
    enum racer racer;
    sidetrace_capture *capture;
    uint64_t random;
    pthread_t thread;
};

static void *race(void *argument)
{
    struct entrant *self = argument;
    sidetrace_name work = sidetrace_intern("work");
    if (random_below(&self->random, 4) > 0)
        sidetrace_capture_wait_ready(self->capture, TIMEOUT_MS);
    usleep(random_below(&self->random, RACE_MICROSECONDS));
    for (uint32_t turns = random_below(&self->random, 8); turns > 0; turns--) {
        if (self->racer == STEPPER)
            sidetrace_step();
        for (int span = 0; self->racer == FLOODER && span < 50; span++)
            sidetrace_end(sidetrace_begin(work));
        if (self->racer == TOGGLER)
            sidetrace_toggle(turns & 2 ? SIDETRACE_GPU : SIDETRACE_ALL, turns & 1);
    }
    if (self->racer == STOPPER || self->racer == SECOND_STOPPER) {
        usleep(random_below(&self->random, RACE_MICROSECONDS));
        sidetrace_capture_stop(self->capture);
    }
    if (self->racer == CANCELLER && random_below(&self->random, 4) == 0)
        sidetrace_capture_cancel(self->capture);
    return NULL;
}

static void run_capture(uint64_t *random, bool exits)
{
    static struct entrant entrants[RACERS];
    char output[32];
    snprintf(output, sizeof output, "%d.json", requests++);
    struct sidetrace_request request = SIDETRACE_REQUEST(.output = output);
    request.steps = random_below(random, 3);
    request.warmup_steps = random_below(random, 8) == 0;
    request.duration_ns = random_below(random, 2) * MICROSECOND;
    request.duration_ns *= random_below(random, RACE_MICROSECONDS);
    request.buffer_size = random_below(random, 2) ? 4 * KIB : MIB;
    sidetrace_capture *capture;
    require(sidetrace_capture_start(&request, &capture) == 0, "a request was refused");
    for (enum racer racer = 0; racer < RACERS; racer++) {
        struct entrant *entrant = &entrants[racer];
        *entrant = (struct entrant){racer, capture, random_below(random, UINT32_MAX), 0};
        require(pthread_create(&entrant->thread, NULL, race, entrant) == 0, "no thread");
        if (exits)
            pthread_detach(entrant->thread);
    }
    if (exits) {
        usleep(random_below(random, 2 * RACE_MICROSECONDS));
        exit(JOB_STATUS);
    }
    for (enum racer racer = 0; racer < RACERS; racer++)
        pthread_join(entrants[racer].thread, NULL);
    /* Otherwise the next capture begins while this one's source is still stopping. */
    if (random_below(random, 2))
        require(sidetrace_capture_wait(capture, SIDETRACE_STAGE_DONE, TIMEOUT_MS) != -ETIMEDOUT,
                "a capture never ended");
    sidetrace_capture_release(capture);
}

static void run_job(void)
{
    static enum source_call last_call;
    struct sidetrace_source source = {sizeof source, SIDETRACE_SOURCE_VERSION,
                                      "slow",        SIDETRACE_KERNEL,
                                      &last_call,    60 * SECOND,
                                      60 * SECOND,   prepare,
                                      start,         toggle,
                                      stop,          flush,
                                      release};
    require(atexit(check_totals) == 0 && sidetrace_source_register(&source) == 0, "no set-up");
    sidetrace_on_stage(count_report, NULL);
    sidetrace_on_log(ignore_log, NULL);
    uint64_t random = (uint64_t)seed;
    for (int left = CAPTURES_PER_PROCESS; left > 0; left--)
        run_capture(&random, left == 1);
}

static void whatever_ends_a_capture_its_source_stops_once(void **state)
{
    (void)state;
    int64_t captures = setting("STRESS_CAPTURES", 500);
    for (seed = setting("STRESS_SEED", 1); captures > 0; captures -= CAPTURES_PER_PROCESS, seed++)
        assert_int_equal(status_in_child(run_job), JOB_STATUS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whatever_ends_a_capture_its_source_stops_once)};
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
