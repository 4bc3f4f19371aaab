/* A process that captures itself over TCP, so that the sanitizers see both ends. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>

static char address[32];

static int listen_on_loopback(void **state)
{
    int err = enter_scratch_directory(state);
    const char *directory = getenv("SIDETRACE_DIR");
    int port = err == 0 && directory && setenv("TMPDIR", directory, 1) == 0
                   ? sidetrace_listen("0", NULL, NULL, 0)
                   : -1;
    snprintf(address, sizeof address, "localhost:%d", port);
    return port > 0 ? 0 : -1;
}

static void the_training_loop_detaches_a_capture_of_its_own_steps(void **state)
{
    (void)state;
    struct sidetrace_request request = SIDETRACE_REQUEST(.steps = 3);
    struct sidetrace_trace_options options;
    sidetrace_trace_options_init(&options);
    options.request = &request;
    sidetrace_remote *remote;
    struct sidetrace_report report = {.size = sizeof report};
    assert_int_equal(sidetrace_trace_detached(address, "logs", &options, &remote, NULL, 0), 0);
    assert_int_equal(sidetrace_remote_report(remote, 0, &report), -EAGAIN);
    while (sidetrace_remote_wait(remote, 1) == -ETIMEDOUT) {
        sidetrace_end(sidetrace_begin(sidetrace_intern("work")));
        sidetrace_step();
    }
    assert_int_equal(sidetrace_remote_report(remote, 0, &report), 0);
    assert_verdict(&report, SIDETRACE_OUTCOME_COMPLETE, SIDETRACE_STAGE_DONE, "");
    assert_int_equal(take_census(report.output, "work").events, 3);
    assert_int_equal(sidetrace_remote_report(remote, 1, &report), -ENOENT);
    sidetrace_remote_release(remote);
}

static void the_blocking_call_says_why_there_is_no_trace(void **state)
{
    (void)state;
    struct sidetrace_trace_options options;
    sidetrace_trace_options_init(&options);
    options.timeout_s = 0;
    char message[256];
    sidetrace_remote *remote;
    sidetrace_capture *first = start_collecting(&SIDETRACE_REQUEST(.output = "t.json"));
    assert_int_equal(sidetrace_trace(address, "logs", &options, &remote, message, sizeof message),
                     -ECANCELED);
    assert_non_null(strstr(message, "Another capture"));
    sidetrace_remote_release(remote);
    stop_and_report(first);
    assert_int_equal(sidetrace_trace("a[", "logs", NULL, &remote, message, sizeof message),
                     -EINVAL);
    assert_null(remote);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_training_loop_detaches_a_capture_of_its_own_steps),
        cmocka_unit_test(the_blocking_call_says_why_there_is_no_trace),
    };
    return cmocka_run_group_tests(tests, listen_on_loopback, remove_scratch_directory);
}
