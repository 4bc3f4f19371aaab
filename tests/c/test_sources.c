/* The source interface, with a source that can be made to fail or hang in any call. */
#include "support.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/lock.h"

#define ACTIVITIES (SIDETRACE_KERNEL | SIDETRACE_GPU_MEMCPY)
#define TIMEOUT_NS (500 * MILLISECOND)

/* Calls are known by a letter: Prepare, Start, Toggle, stOp, Flush, Release. */
static struct lock lock = LOCK_INIT(LOCK_LEAF); /* guards `calls` */
static char calls[64];
static _Atomic char failing_call;
static _Atomic int failure;
static _Atomic char hanging_call;
static _Atomic uint64_t told_activities;
static _Atomic int64_t launch_ns;
static _Atomic int delivery_results[2];

static int note_call(char letter, struct sidetrace_source_call *call)
{
    told_activities = call->activities;
    lock_take(&lock);
    calls[strlen(calls)] = gettid() == getpid() ? '!' : letter;
    lock_give(&lock);
    while (hanging_call == letter)
        yield_briefly();
    if (failing_call != letter)
        return 0;
    snprintf(call->message, sizeof call->message, "It broke in %c.", letter);
    return failure;
}

#define DEFINE_CALL(name, letter)                                      \
    static int name(void *context, struct sidetrace_source_call *call) \
    {                                                                  \
        (void)context;                                                 \
        return note_call(letter, call);                                \
    }

DEFINE_CALL(prepare, 'P')
DEFINE_CALL(start, 'S')
DEFINE_CALL(toggle, 'T')
DEFINE_CALL(stop, 'O')
DEFINE_CALL(release, 'R')

static int flush(void *context, struct sidetrace_source_call *call)
{
    (void)context;
    int result = note_call('F', call);
    for (int early = 0; launch_ns != 0 && early < 2; early++) {
        int64_t start_ns = launch_ns - early * SECOND * 3600;
        struct sidetrace_timed_span kernel = {
            sizeof kernel, SIDETRACE_KERNEL, "late kernel", sidetrace_intern("stream 7"),
            start_ns,      start_ns + 1234,  NULL,          0};
        delivery_results[early] = sidetrace_sink_span(call->sink, &kernel);
    }
    return result;
}

static const struct sidetrace_source source = {sizeof source, SIDETRACE_SOURCE_VERSION,
                                               "device",      ACTIVITIES,
                                               NULL,          TIMEOUT_NS,
                                               TIMEOUT_NS,    prepare,
                                               start,         toggle,
                                               stop,          flush,
                                               release};

static bool calls_are(const char *expected)
{
    HOLD(&lock);
    return strcmp(calls, expected) == 0;
}

static bool has_called(char letter)
{
    HOLD(&lock);
    return strchr(calls, letter) != NULL;
}

static int reset(void **state)
{
    (void)state;
    HOLD(&lock);
    memset(calls, 0, sizeof calls);
    failing_call = hanging_call = 0;
    failure = -EIO;
    launch_ns = 0;
    return 0;
}

static struct sidetrace_report capture_with_a_toggle(bool reaches_toggle)
{
    sidetrace_capture *capture = start_collecting(&SIDETRACE_REQUEST(.output = "t.json"));
    sidetrace_end(sidetrace_begin(sidetrace_intern("host work")));
    sidetrace_toggle(SIDETRACE_KERNEL, false);
    WAIT_UNTIL(!reaches_toggle || has_called('T'));
    struct sidetrace_report report = stop_and_report(capture);
    assert_int_equal(take_census("t.json", "host work").events, 1);
    assert_string_equal(report.sources[0].name, "device");
    return report;
}

static void a_source_added_to_an_open_window_is_reported_late(void **state)
{
    (void)state;
    sidetrace_capture *capture = start_collecting(&SIDETRACE_REQUEST(.output = "t.json"));
    assert_int_equal(sidetrace_source_register(&source), 0);
    WAIT_UNTIL(has_called('S'));
    struct sidetrace_report report = stop_and_report(capture);
    assert_verdict(&report, SIDETRACE_OUTCOME_PARTIAL, SIDETRACE_STAGE_COLLECT, "source_failed");
    assert_string_equal(report.sources[0].reason, "late");
}

static void bad_tables_are_refused(void **state)
{
    (void)state;
    struct sidetrace_source other = source;
    assert_int_equal(sidetrace_source_register(&other), -EEXIST);
    other.name = NULL;
    assert_int_equal(sidetrace_source_register(&other), -EINVAL);
    other.version++;
    assert_int_equal(sidetrace_source_register(&other), -EPROTO);
}

static void calls_come_in_order_and_off_the_callers_thread(void **state)
{
    (void)state;
    struct sidetrace_report report = capture_with_a_toggle(true);
    assert_verdict(&report, SIDETRACE_OUTCOME_COMPLETE, SIDETRACE_STAGE_DONE, "");
    assert_int_equal(report.sources[0].status, SIDETRACE_STATUS_OK);
    assert_true(calls_are("PSTOFR"));
    assert_int_equal(told_activities, SIDETRACE_GPU_MEMCPY);
}

static void a_source_that_is_not_asked_for_is_not_called(void **state)
{
    (void)state;
    assert_int_equal(
        stop_and_report(start_collecting(&SIDETRACE_REQUEST(.activities = SIDETRACE_CPU)))
            .source_count,
        0);
    assert_true(calls_are(""));
}

static void having_no_device_is_not_partial(void **state)
{
    (void)state;
    failing_call = 'P';
    failure = -ENODEV;
    struct sidetrace_report report = capture_with_a_toggle(false);
    assert_int_equal(report.outcome, SIDETRACE_OUTCOME_COMPLETE);
    assert_int_equal(report.sources[0].status, SIDETRACE_STATUS_UNAVAILABLE);
}

static void a_failure_in_any_call_is_named_and_cleaned_up_after(void **state)
{
    static const char *const expected[][2] = {{"P", "P"},      {"S", "PSR"},    {"T", "PSTOFR"},
                                              {"O", "PSTOFR"}, {"F", "PSTOFR"}, {"R", "PSTOFR"}};
    for (size_t at = 0; at < COUNT_OF(expected); at++) {
        reset(state);
        failing_call = expected[at][0][0];
        struct sidetrace_report report = capture_with_a_toggle(at >= 2);
        assert_verdict(&report, SIDETRACE_OUTCOME_PARTIAL,
                       at < 2 ? SIDETRACE_STAGE_PENDING : SIDETRACE_STAGE_COLLECT, "source_failed");
        assert_non_null(strstr(report.message, "device are missing. It broke in"));
        assert_true(calls_are(expected[at][1]));
    }
}

static bool source_works_again(void)
{
    return stop_and_report(start_collecting(&SIDETRACE_REQUEST(.output = "t.json"))).outcome ==
           SIDETRACE_OUTCOME_COMPLETE;
}

static void a_hang_in_any_call_is_set_aside_and_finished_later(void **state)
{
    static const char *const expected[][2] = {{"P", "PR"},     {"S", "PSOFR"},  {"T", "PSTOFR"},
                                              {"O", "PSTOFR"}, {"F", "PSTOFR"}, {"R", "PSTOFR"}};
    for (size_t at = 0; at < COUNT_OF(expected); at++) {
        reset(state);
        hanging_call = expected[at][0][0];
        struct sidetrace_report report = capture_with_a_toggle(at >= 2);
        assert_int_equal(report.outcome, SIDETRACE_OUTCOME_PARTIAL);
        assert_string_equal(report.sources[0].reason, "timeout");
        assert_non_null(strstr(capture_with_a_toggle(false).sources[0].message, "earlier capture"));
        hanging_call = 0;
        WAIT_UNTIL(calls_are(expected[at][1]));
        WAIT_UNTIL(source_works_again());
    }
}

static void late_events_reach_their_own_capture_while_the_next_one_records(void **state)
{
    (void)state;
    hanging_call = 'F';
    sidetrace_capture *first = start_collecting(&SIDETRACE_REQUEST(.output = "first.json"));
    launch_ns = monotonic_ns();
    sidetrace_capture_stop(first);
    sidetrace_capture *second =
        start_capture(&SIDETRACE_REQUEST(.output = "second.json", .activities = SIDETRACE_CPU));
    assert_true(sidetrace_is_recording(SIDETRACE_CPU));
    hanging_call = 0;
    assert_int_equal(final_report(first).events, 1);
    assert_int_equal(stop_and_report(second).events, 0);
    assert_int_equal(take_census("first.json", "late kernel").duration_ns, 1234);
    assert_int_equal(delivery_results[0], 0);
    assert_int_equal(delivery_results[1], -ERANGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_source_added_to_an_open_window_is_reported_late,
                               reset), /* registers it */
        cmocka_unit_test_setup(bad_tables_are_refused, reset),
        cmocka_unit_test_setup(calls_come_in_order_and_off_the_callers_thread, reset),
        cmocka_unit_test_setup(a_source_that_is_not_asked_for_is_not_called, reset),
        cmocka_unit_test_setup(having_no_device_is_not_partial, reset),
        cmocka_unit_test_setup(a_failure_in_any_call_is_named_and_cleaned_up_after, reset),
        cmocka_unit_test_setup(a_hang_in_any_call_is_set_aside_and_finished_later, reset),
        cmocka_unit_test_setup(late_events_reach_their_own_capture_while_the_next_one_records,
                               reset),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
