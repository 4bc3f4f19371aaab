/* The property that events kept plus events dropped are the events emitted, over seeded mixes of
 * threads, kinds of event, events that cannot be kept, and limits. */
#include "support.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>

enum { MAX_THREADS = 6 };
enum limit { NO_LIMIT, SMALL_BUFFER, SMALL_JOURNAL, SMALL_DISK, LIMITS };

struct emitter {
    pthread_t thread;
    uint64_t random;
    int64_t inside;  /* emitted while the window was open from before until after */
    int64_t at_edge; /* the window closed during the call, so either count is right */
};

static void emit_one(uint64_t *random, sidetrace_span *kept_open)
{
    static const char filler[40 * KIB];
    sidetrace_name name = random_below(random, 50) == 0 ? 0 : sidetrace_intern("work");
    size_t length = random_below(random, 40) == 0 ? random_below(random, sizeof filler) : 9;
    struct sidetrace_arg args[2] = {
        {name, SIDETRACE_ARG_TEXT, {.text = filler}, length},
        {random_below(random, 60) == 0 ? 0 : name, SIDETRACE_ARG_INT, {.integer = 7}, 0}};
    switch (random_below(random, 6)) {
    case 0:
        sidetrace_instant(name);
        break;
    case 1:
        sidetrace_counter(name, 1.5);
        break;
    case 2:
        sidetrace_end(*kept_open); /* out of order, and perhaps again */
        sidetrace_begin(name);
        break;
    case 3:
        *kept_open = sidetrace_begin(name);
        break;
    case 4:
        sidetrace_instant_text(SIDETRACE_CPU_OP, filler, length, NULL, 0);
        break;
    default:
        sidetrace_end(sidetrace_begin_text(SIDETRACE_CPU_OP, "op", 2, args, COUNT_OF(args)));
    }
}

static void *emit(void *argument)
{
    struct emitter *self = argument;
    sidetrace_span kept_open = {0};
    for (uint32_t left = random_below(&self->random, 2000);
         left > 0 && sidetrace_is_recording(SIDETRACE_CPU); left--) {
        emit_one(&self->random, &kept_open);
        *(sidetrace_is_recording(SIDETRACE_CPU) ? &self->inside : &self->at_edge) += 1;
    }
    return NULL;
}

static void limit_file_size(rlim_t bytes)
{
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = MIN(bytes, limit.rlim_max);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

static struct sidetrace_report check_one_mix(uint64_t random, enum limit limit)
{
    struct sidetrace_request request = SIDETRACE_REQUEST(.output = "t.sidetrace");
    if (limit == SMALL_BUFFER)
        request.buffer_size = 4 * KIB + random_below(&random, 200 * KIB);
    if (limit == SMALL_JOURNAL)
        request.max_size = 8 * KIB + random_below(&random, 200 * KIB);
    limit_file_size(limit == SMALL_DISK ? (rlim_t)(4 * KIB + random_below(&random, 200 * KIB))
                                        : RLIM_INFINITY);
    sidetrace_capture *capture = start_collecting(&request);
    struct emitter emitters[MAX_THREADS] = {0};
    struct emitter *end = emitters + 1 + random_below(&random, MAX_THREADS);
    for (struct emitter *emitter = emitters; emitter < end; emitter++) {
        emitter->random = random_below(&random, UINT32_MAX);
        assert_int_equal(pthread_create(&emitter->thread, NULL, emit, emitter), 0);
    }
    int64_t inside = 0;
    int64_t at_edge = 0;
    for (struct emitter *emitter = emitters; emitter < end; emitter++) {
        pthread_join(emitter->thread, NULL);
        inside += emitter->inside;
        at_edge += emitter->at_edge;
    }
    struct sidetrace_report report = stop_and_report(capture);
    limit_file_size(RLIM_INFINITY);
    assert_in_range(report.events + report.dropped, inside, inside + at_edge);
    assert_int_equal(take_census("t.sidetrace", NULL).events, report.events);
    assert_true(report.dropped == 0 || report.outcome != SIDETRACE_OUTCOME_COMPLETE);
    return report;
}

static void kept_plus_dropped_is_emitted(void **state)
{
    (void)state;
    static const char *const reasons[LIMITS] = {"dropped", "buffer_full", "max_size", "io"};
    for (enum limit limit = 0; limit < LIMITS; limit++) {
        int times_reached = 0;
        for (int64_t seed = setting("ACCOUNTING_MIXES", 25); seed > 0; seed--)
            times_reached +=
                strcmp(check_one_mix((uint64_t)seed, limit).reason, reasons[limit]) == 0;
        assert_true(times_reached > 0);
    }
}

static sidetrace_name tick;
static _Atomic int64_t ticks;

static void record_tick(int number)
{
    (void)number;
    sidetrace_instant(tick); /* NOLINT(bugprone-signal-handler): trace points are safe here */
    ticks++;
}

static void events_from_a_signal_handler_are_kept_or_counted(void **state)
{
    (void)state;
    tick = sidetrace_intern("tick");
    sidetrace_capture *capture =
        start_collecting(&SIDETRACE_REQUEST(.output = "t.sidetrace", .buffer_size = GIB));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = record_tick}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    int64_t spans = 0;
    for (; ticks < 200; spans++)
        sidetrace_end(sidetrace_begin(tick));
    signal(SIGALRM, SIG_IGN);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    int64_t emitted = spans + ticks;
    struct sidetrace_report report = stop_and_report(capture);
    assert_int_equal(report.events + report.dropped, emitted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kept_plus_dropped_is_emitted),
        cmocka_unit_test(events_from_a_signal_handler_are_kept_or_counted),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
