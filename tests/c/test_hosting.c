/* Jobs that treat the library roughly: each runs in a process of its own and must end by itself. */
#include "support.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

enum { JOB_STATUS = 42, FIRST_FREE_FD = 3, FDS = 32, START_STEP = 100 };

static void exit_now(int number)
{
    (void)number;
    exit(JOB_STATUS); /* NOLINT(bugprone-signal-handler): jobs do this */
}

static void exit_from_a_handler_while_stepping(void)
{
    sidetrace_on_log(ignore_log, NULL);
    start_collecting(&SIDETRACE_REQUEST(.output = "t.sidetrace"));
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = exit_now}, NULL);
    alarm(TIMEOUT_MS / 1000);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {0, 1000}}, NULL);
    for (;;)
        sidetrace_step();
}

static void exit_from_a_signal_handler_does_not_deadlock(void **state)
{
    (void)state;
#ifdef __SANITIZE_THREAD__
    print_message("TSan itself objects to exit in a handler\n");
    skip();
#endif
    for (int attempt = 0; attempt < 10; attempt++)
        assert_int_equal(status_in_child(exit_from_a_handler_while_stepping), JOB_STATUS);
}

static bool has_journal(sidetrace_capture *capture)
{
    struct sidetrace_report report = {.size = sizeof report};
    sidetrace_capture_report(capture, &report);
    return report.output[0] != '\0';
}

/* While the capture waits for its step, since a write that is under way cannot be called back. */
static void reuse_every_descriptor(void)
{
    sidetrace_on_log(ignore_log, NULL);
    sidetrace_capture *capture =
        start_capture(&SIDETRACE_REQUEST(.output = "t.json", .start_step = START_STEP));
    WAIT_UNTIL(has_journal(capture) && sidetrace_capture_wait_ready(capture, 0) == 0);
    int own = open("own", O_CREAT | O_WRONLY, 0600);
    for (int fd = FIRST_FREE_FD; fd < FDS && own >= 0; fd++)
        dup2(own, fd);
    for (int step = 0; step < START_STEP; step++)
        sidetrace_step();
    sidetrace_instant(sidetrace_intern("lost"));
    struct sidetrace_report report = stop_and_report(capture);
    struct stat file;
    bool is_untouched = true;
    for (int fd = FIRST_FREE_FD; fd < FDS; fd++)
        is_untouched &= fstat(fd, &file) == 0 && file.st_size == 0;
    exit(is_untouched && strcmp(report.reason, "io") == 0 && report.events == 0 ? JOB_STATUS : 1);
}

static void a_descriptor_that_the_job_reuses_is_neither_written_nor_closed(void **state)
{
    (void)state;
#ifdef __SANITIZE_THREAD__
    print_message("TSan rightly sees the job race on the descriptor\n");
    skip();
#endif
    assert_int_equal(status_in_child(reuse_every_descriptor), JOB_STATUS);
}

static void *capture_forever(void *unused)
{
    for (;;) {
        sidetrace_capture *capture = start_capture(&SIDETRACE_REQUEST(.output = "busy.json"));
        sidetrace_step();
        sidetrace_toggle(SIDETRACE_ALL, false);
        sidetrace_capture_cancel(capture);
        final_report(capture);
    }
    return unused;
}

static void capture_in_a_fork(void)
{
    alarm(TIMEOUT_MS / 1000);
    sidetrace_step();
    sidetrace_capture *capture = start_collecting(&SIDETRACE_REQUEST(.output = "child.json"));
    sidetrace_instant(sidetrace_intern("child"));
    _exit(stop_and_report(capture).events == 1 ? JOB_STATUS : 1);
}

static void fork_while_another_thread_captures(void)
{
    pthread_t thread;
    sidetrace_on_log(ignore_log, NULL);
    int status = pthread_create(&thread, NULL, capture_forever, NULL) == 0 ? JOB_STATUS : 1;
    for (int forks = 0; forks < 200 && status == JOB_STATUS; forks++)
        status = status_in_child(capture_in_a_fork);
    _exit(status);
}

static void a_fork_at_any_moment_leaves_a_working_child(void **state)
{
    (void)state;
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    print_message("the sanitizers' own locks do not survive a fork among threads\n");
    skip();
#endif
    if (setting("UNDER_QEMU", 0)) {
        print_message("qemu-user aborts when the child of a threaded process makes a thread\n");
        skip();
    }
    assert_int_equal(status_in_child(fork_while_another_thread_captures), JOB_STATUS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exit_from_a_signal_handler_does_not_deadlock),
        cmocka_unit_test(a_descriptor_that_the_job_reuses_is_neither_written_nor_closed),
        cmocka_unit_test(a_fork_at_any_moment_leaves_a_working_child),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
