/* Runs a job once for each allocation, mapping and thread creation in it, and makes that one fail.
 * The linker sends those calls here, zlib's too. LeakSanitizer checks each job at its exit. */
#include "support.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model/report.h"
#include "protocol/sockets.h"

enum { HAD_A_FAILURE = 40, HAD_NONE, SPANS = 300 };

static _Atomic int64_t countdown; /* the call that brings it to 0 fails */
static int64_t failing_call;

static bool is_the_failing_call(void)
{
    return countdown > 0 && atomic_fetch_sub(&countdown, 1) == 1;
}

#define WRAP(type, name, parameters, arguments, failure) \
    type __real_##name parameters;                       \
    type __wrap_##name parameters                        \
    {                                                    \
        if (!is_the_failing_call())                      \
            return __real_##name arguments;              \
        errno = ENOMEM;                                  \
        return failure;                                  \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses) */
WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), NULL)
WRAP(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size), NULL)
WRAP(void *, mmap64, (void *at, size_t size, int access, int flags, int fd, off_t offset),
     (at, size, access, flags, fd, offset), MAP_FAILED)
WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *options, void *(*run)(void *), void *argument),
     (thread, options, run, argument), EAGAIN)
/* NOLINTEND(bugprone-macro-parentheses) */

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "when call %lld fails: %s\n", (long long)failing_call, what);
    _exit(1);
}

static int count_entries(const char *directory)
{
    DIR *listing = opendir(directory);
    int count = 0;
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count;
}

/* Nested spans with arguments and flows, one of them ended out of order, and a pause. */
static void emit_spans(void)
{
    sidetrace_name key = sidetrace_intern("key");
    sidetrace_span outer = sidetrace_begin(key);
    for (int index = 1; index < SPANS; index++) {
        char name[16];
        struct sidetrace_arg args[] = {
            {key, SIDETRACE_ARG_TEXT, {.text = "text"}, 4},
            {key, index % 2 ? SIDETRACE_ARG_FLOW_FROM : SIDETRACE_ARG_FLOW_TO, {.integer = 1}, 0}};
        size_t length = (size_t)snprintf(name, sizeof name, "op %d", index % 20);
        sidetrace_span span =
            sidetrace_begin_text(SIDETRACE_CPU_OP, name, length, args, index < 10 ? 2 : 0);
        if (index == 5)
            sidetrace_end(outer);
        sidetrace_end(span);
    }
    sidetrace_toggle(SIDETRACE_CPU_OP, false);
    sidetrace_step();
}

static void check_report(const struct sidetrace_report *report, bool has_emitted)
{
    int64_t rest = atomic_exchange(&countdown, 0);
    if (report->outcome == SIDETRACE_OUTCOME_COMPLETE)
        require(has_emitted && report->events == SPANS, "events are missing in a complete capture");
    else
        require(rest == 0 && strstr("resources source_failed", report->reason), report->message);
    if (outcome_has_trace(report->outcome))
        require(take_census(report->output, NULL).events == report->events, "the trace differs");
    if (report->outcome == SIDETRACE_OUTCOME_PARTIAL)
        require(strcmp(report->sources[report->source_count - 1].reason, "resources") == 0,
                report->message);
    countdown = rest;
}

static void capture_in_code(void)
{
    sidetrace_capture *capture;
    int err = sidetrace_capture_start(&SIDETRACE_REQUEST(.output = "t.json.gz"), &capture);
    require(err == 0 || err == -ENOMEM, "an unexpected error");
    if (err)
        return;
    bool has_begun = sidetrace_capture_wait(capture, SIDETRACE_STAGE_COLLECT, TIMEOUT_MS) == 0;
    if (has_begun)
        emit_spans();
    sidetrace_capture_stop(capture);
    struct sidetrace_report report = {.size = sizeof report};
    require(sidetrace_capture_wait(capture, SIDETRACE_STAGE_DONE, TIMEOUT_MS) != -ETIMEDOUT,
            "the capture never ended");
    sidetrace_capture_report(capture, &report);
    sidetrace_capture_release(capture);
    check_report(&report, has_begun);
}

/* The answer is a final report, an error, or a closed connection; never silence. */
static void capture_through_the_socket(void)
{
    char directory[PATH_MAX];
    int fd = -1;
    DIR *listing = getcwd(directory, sizeof directory) ? opendir(directory) : NULL;
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (socket_name_pid(entry->d_name) == getpid())
            fd = socket_connect(directory, entry->d_name);
    require(fd >= 0 && closedir(listing) == 0 && fcntl(fd, F_SETFL, 0) == 0, "no connection");
    dprintf(fd,
            "{\"protocol\": 1, \"op\": \"status\"}\n{\"protocol\": 1, \"op\": \"capture\", "
            "\"detach\": true, \"request\": {\"duration\": \"1ms\", \"output\": \"s.json\"}}\n");
    FILE *answers = fdopen(fd, "r");
    char line[16 * KIB];
    if (!answers)
        abort();
    while (fgets(line, sizeof line, answers) && !strstr(line, "\"finished\": true") &&
           !strstr(line, "\"type\": \"error\""))
        continue;
    fclose(answers);
}

static void ignore_stage(void *context, enum sidetrace_stage entered,
                         const struct sidetrace_report *report)
{
    (void)context, (void)entered, (void)report;
}

static void run_job(void)
{
    alarm(TIMEOUT_MS / 1000);
    countdown = failing_call;
    sidetrace_on_log(ignore_log, NULL);
    sidetrace_on_stage(ignore_stage, NULL);
    sidetrace_source_register(&(struct sidetrace_source){.size = sizeof(struct sidetrace_source),
                                                         .version = SIDETRACE_SOURCE_VERSION,
                                                         .name = "idle",
                                                         .activities = SIDETRACE_KERNEL});
    int descriptors = count_entries("/proc/self/fd");
    capture_in_code();
    require(count_entries("/proc/self/fd") == descriptors, "a descriptor leaked");
    if (sidetrace_start_server() == 0)
        capture_through_the_socket();
    bool has_failed = atomic_exchange(&countdown, 0) <= 0;

    sidetrace_capture *again;
    struct sidetrace_report report;
    do {
        again = start_capture(&SIDETRACE_REQUEST(.duration_ns = 1, .output = "again.json"));
        report = final_report(again);
    } while (strcmp(report.reason, "busy") == 0);
    require(report.outcome == SIDETRACE_OUTCOME_COMPLETE, "the next capture does not work");
    exit(has_failed ? HAD_A_FAILURE : HAD_NONE);
}

static void any_one_failure_gives_an_error_and_the_next_capture_works(void **state)
{
    (void)state;
    int status;
    for (failing_call = 1; (status = status_in_child(run_job)) == HAD_A_FAILURE;)
        failing_call++;
    assert_int_equal(status, HAD_NONE);
    assert_true(failing_call > 50);
    print_message("%lld calls failed in turn\n", (long long)failing_call - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_one_failure_gives_an_error_and_the_next_capture_works)};
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
