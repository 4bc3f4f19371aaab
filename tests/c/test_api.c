/* The public C interface. */
#include "support.h"

#include <pthread.h>
#include <stdlib.h>

static void a_capture_from_start_to_stop(void **state)
{
    (void)state;
    char text[] = "forward";
    sidetrace_name forward = sidetrace_intern(text);
    text[0] = 'X';
    assert_int_equal(sidetrace_intern("forward"), forward);
    sidetrace_end(sidetrace_begin(forward));

    sidetrace_capture *capture = start_collecting(&SIDETRACE_REQUEST(.output = "t.sidetrace"));
    sidetrace_end(sidetrace_begin(forward));
    sidetrace_instant(forward);
    sidetrace_counter(forward, 1);
    assert_int_equal(sidetrace_capture_wait(capture, SIDETRACE_STAGE_WRITE, 0), -ETIMEDOUT);
    sidetrace_capture_stop(capture);
    assert_int_equal(sidetrace_capture_wait(capture, SIDETRACE_STAGE_DONE, -1), 0);
    struct sidetrace_report report = final_report(capture);
    assert_verdict(&report, SIDETRACE_OUTCOME_COMPLETE, SIDETRACE_STAGE_DONE, "");
    assert_int_equal(report.events, 3);
    assert_int_equal(take_census(report.output, "forward").events, 3);
}

static void *end_span(void *span)
{
    sidetrace_end(*(sidetrace_span *)span);
    return NULL;
}

static void any_thread_may_end_a_span(void **state)
{
    (void)state;
    _Static_assert(sizeof(sidetrace_span) <= 16, "the interface promises this");
    sidetrace_capture *capture = start_collecting(&SIDETRACE_REQUEST(.output = "t.json"));
    sidetrace_span span = sidetrace_begin(sidetrace_intern("handed over"));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, end_span, &span), 0);
    pthread_join(thread, NULL);
    struct census census = take_census(stop_and_report(capture).output, "handed over");
    assert_int_equal(census.events, 1);
    assert_int_equal(census.unfinished, 0);
}

static void wait_tells_a_stage_that_is_never_reached(void **state)
{
    (void)state;
    sidetrace_capture *first = start_capture(&SIDETRACE_REQUEST(.delay_ns = 3600 * SECOND));
    sidetrace_capture *second = start_capture(&SIDETRACE_REQUEST());
    assert_int_equal(sidetrace_capture_wait(second, SIDETRACE_STAGE_COLLECT, -1), -ECANCELED);
    struct sidetrace_report report = final_report(second);
    assert_verdict(&report, SIDETRACE_OUTCOME_REJECTED, SIDETRACE_STAGE_PENDING, "busy");

    assert_int_equal(sidetrace_capture_wait_ready(first, -1), 0);
    sidetrace_capture_cancel(first);
    assert_int_equal(sidetrace_capture_wait(first, SIDETRACE_STAGE_PENDING, -1), 0);
    assert_int_equal(sidetrace_capture_wait(first, SIDETRACE_STAGE_COLLECT, -1), -ECANCELED);
    report = final_report(first);
    assert_verdict(&report, SIDETRACE_OUTCOME_CANCELLED, SIDETRACE_STAGE_PENDING, "cancelled");
}

static void assert_refused(const struct sidetrace_request *request, const char *beginning)
{
    char message[256];
    sidetrace_capture *capture;
    assert_int_equal(sidetrace_capture_start(request, &capture), -EINVAL);
    assert_null(capture);
    assert_int_equal(sidetrace_request_check(request, message, sizeof message), -EINVAL);
    assert_memory_equal(message, beginning, strlen(beginning));
}

static void malformed_requests_are_refused_by_field(void **state)
{
    (void)state;
    assert_refused(NULL, "size:");
    assert_refused(&(struct sidetrace_request){.steps = 3}, "size:");
    assert_refused(&SIDETRACE_REQUEST(.steps = -1), "steps: must not be negative");
    assert_refused(&SIDETRACE_REQUEST(.start_step = -2), "start_step: must not be negative");
    assert_refused(&SIDETRACE_REQUEST(.duration_ns = INT64_MAX), "duration: must be at most");
    assert_refused(&SIDETRACE_REQUEST(.activities = UINT64_C(1) << 50), "activities: unknown");
}

static void structures_may_be_older_or_newer(void **state)
{
    (void)state;
    struct {
        struct sidetrace_request request;
        int64_t future_field;
    } newer = {SIDETRACE_REQUEST(.duration_ns = 1), 1};
    newer.request.size = sizeof newer;
    assert_refused(&newer.request, "size:");
    newer.future_field = 0;
    sidetrace_capture *capture = start_capture(&newer.request);

    struct sidetrace_report older = {.size = offsetof(struct sidetrace_report, events),
                                     .events = 99};
    assert_int_equal(sidetrace_capture_wait(capture, SIDETRACE_STAGE_DONE, -1), 0);
    assert_int_equal(sidetrace_capture_report(capture, &older), 0);
    assert_int_equal(older.outcome, SIDETRACE_OUTCOME_COMPLETE);
    assert_int_equal(older.events, 99);
    sidetrace_capture_release(capture);

    struct sidetrace_request shorter = SIDETRACE_REQUEST(.max_size = -5);
    shorter.size = offsetof(struct sidetrace_request, max_size);
    assert_int_equal(sidetrace_request_check(&shorter, NULL, 0), 0);
}

static void nothing_changes_errno_and_null_is_harmless(void **state)
{
    (void)state;
    sidetrace_capture *capture;
    errno = EDOM;
    int err = sidetrace_capture_start(&SIDETRACE_REQUEST(.output = "errno.json"), &capture);
    sidetrace_end(sidetrace_begin(sidetrace_intern("span")));
    sidetrace_end(sidetrace_begin(sidetrace_intern(NULL)));
    sidetrace_step();
    sidetrace_toggle(SIDETRACE_GPU, false);
    sidetrace_capture_wait(capture, SIDETRACE_STAGE_DONE, 1);
    sidetrace_capture_stop(capture);
    sidetrace_capture_stop(NULL);
    sidetrace_capture_cancel(NULL);
    sidetrace_capture_release(NULL);
    free(sidetrace_report_json(NULL));
    assert_int_equal(errno, EDOM);
    assert_int_equal(err, 0);
    assert_int_equal(sidetrace_capture_wait(NULL, SIDETRACE_STAGE_DONE, 0), -EINVAL);
    struct sidetrace_report report = final_report(capture);
    assert_verdict(&report, SIDETRACE_OUTCOME_PARTIAL, SIDETRACE_STAGE_COLLECT, "dropped");
    assert_int_equal(report.dropped, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_capture_from_start_to_stop),
        cmocka_unit_test(any_thread_may_end_a_span),
        cmocka_unit_test(wait_tells_a_stage_that_is_never_reached),
        cmocka_unit_test(malformed_requests_are_refused_by_field),
        cmocka_unit_test(structures_may_be_older_or_newer),
        cmocka_unit_test(nothing_changes_errno_and_null_is_harmless),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
