/* A program that was compiled with release 0.1.0, and runs against today's library.
 *
 * Each structure ends at a page that cannot be touched. Structures that have not grown since would
 * prove little, so some are also cut shorter than they have ever been. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <ftw.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "abi.h"

enum { TIMEOUT_MS = 60000, REGION_SIZE = 65536 /* whole pages, of any size */ };

static char directory[] = "/tmp/sidetrace-abi-XXXXXX";

/* A copy of the first `size` bytes of a structure, which says that it has that size. */
static void *guarded(const void *whole, size_t size)
{
    char *region =
        mmap(NULL, 2 * (size_t)REGION_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED || mprotect(region, REGION_SIZE, PROT_READ | PROT_WRITE) != 0)
        abort();
    char *copy = memcpy(region + REGION_SIZE - size, whole, size);
    return memcpy(copy, &size, sizeof size);
}

#define WHOLE(type, ...) guarded(&(struct type){__VA_ARGS__}, sizeof(struct type))
#define CUT_BEFORE(member, type, ...) \
    guarded(&(struct type){__VA_ARGS__}, offsetof(struct type, member))

static sidetrace_capture *start(const struct sidetrace_request *request)
{
    sidetrace_capture *capture;
    assert_int_equal(sidetrace_request_check(request, NULL, 0), 0);
    assert_int_equal(sidetrace_capture_start(request, &capture), 0);
    return capture;
}

static void step_until_done(sidetrace_capture *capture)
{
    for (int ms = 0; sidetrace_capture_wait(capture, SIDETRACE_STAGE_DONE, 1) == -ETIMEDOUT; ms++) {
        assert_true(ms < TIMEOUT_MS);
        sidetrace_step();
    }
}

static const struct sidetrace_report *complete_report(sidetrace_capture *capture)
{
    struct sidetrace_report *report = WHOLE(sidetrace_report, 0);
    assert_int_equal(sidetrace_capture_wait(capture, SIDETRACE_STAGE_DONE, TIMEOUT_MS), 0);
    assert_int_equal(sidetrace_capture_report(capture, report), 0);
    assert_int_equal(report->size, sizeof *report);
    assert_int_equal(report->outcome, SIDETRACE_OUTCOME_COMPLETE);
    assert_int_equal(report->pid, getpid());
    sidetrace_capture_release(capture);
    return report;
}

static void assert_json_has(const struct sidetrace_report *report, const char *part)
{
    char *json = sidetrace_report_json(report);
    assert_true(json && strstr(json, part));
    free(json);
}

static _Atomic bool has_heard_done;

static void hear_stage(void *context, enum sidetrace_stage entered,
                       const struct sidetrace_report *report)
{
    (void)context;
    if (entered == SIDETRACE_STAGE_DONE && report->size >= sizeof *report &&
        report->stages[SIDETRACE_STAGE_COLLECT].status == SIDETRACE_STATUS_OK)
        atomic_store(&has_heard_done, true);
}

static void a_request_and_its_report(void **state)
{
    (void)state;
    struct sidetrace_request *request = WHOLE(sidetrace_request, .start_step = SIDETRACE_UNSET);
    assert_int_equal(sidetrace_request_set(request, "output", "t.json", NULL, 0), 0);
    assert_int_equal(sidetrace_request_configure(request, "ACTIVITIES_ITERATIONS=3", NULL, 0), 0);
    assert_int_equal(request->size, sizeof *request);
    assert_int_equal(request->steps, 3);
    sidetrace_on_stage(hear_stage, NULL);
    sidetrace_capture *capture = start(request);
    step_until_done(capture);
    const struct sidetrace_report *report = complete_report(capture);
    assert_int_equal(report->last_step - report->first_step, 2);
    assert_non_null(strstr(report->output, "/t.json"));
    assert_json_has(report, "\"outcome\": \"complete\"");
    for (int ms = 0; !atomic_load(&has_heard_done); ms++, usleep(1000))
        assert_true(ms < TIMEOUT_MS);
}

static void a_shorter_request_and_report(void **state)
{
    (void)state;
    struct sidetrace_request *request = CUT_BEFORE(
        buffer_size, sidetrace_request, .start_step = SIDETRACE_UNSET, .output = "short.json");
    assert_int_equal(sidetrace_request_set(request, "steps", "2", NULL, 0), 0);
    assert_int_equal(sidetrace_request_set(request, "shapes", "true", NULL, 0), -EINVAL);
    assert_int_equal(request->size, offsetof(struct sidetrace_request, buffer_size));
    sidetrace_capture *capture = start(request);
    step_until_done(capture);
    struct sidetrace_report *report = CUT_BEFORE(step_source, sidetrace_report, 0);
    assert_int_equal(sidetrace_capture_report(capture, report), 0);
    assert_int_equal(report->last_step - report->first_step, 1);
    assert_json_has(report, "short.json");
    complete_report(capture);
}

static void the_flight_recorder(void **state)
{
    (void)state;
    struct sidetrace_flight *flight =
        WHOLE(sidetrace_flight, .ring_size = 4 << 20, .output = "ring");
    assert_int_equal(sidetrace_flight_set(flight, "max_bytes", "1000000", NULL, 0), 0);
    assert_int_equal(flight->max_bytes, 1000000);
    assert_int_equal(sidetrace_start_flight(flight, NULL, 0), 0);
    for (int step = 0; step < 5; step++)
        sidetrace_step();
    const struct sidetrace_report *report = complete_report(
        start(WHOLE(sidetrace_request, .start_step = SIDETRACE_UNSET, .last_steps = 2)));
    assert_int_equal(report->last_step - report->first_step, 1);
    assert_true(report->reach_ns > 0);
    sidetrace_capture *capture;
    assert_int_equal(sidetrace_snapshot("a reason", &capture), 0);
    report = complete_report(capture);
    assert_string_equal(report->trigger, "snapshot");
    assert_non_null(strstr(report->trigger_message, "a reason"));
    assert_non_null(strstr(report->output, "/ring/"));
    sidetrace_stop_flight();
}

static void a_capture_over_tcp(void **state)
{
    (void)state;
    char address[32];
    int port = sidetrace_listen("0", NULL, NULL, 0);
    assert_true(port > 0);
    snprintf(address, sizeof address, "127.0.0.1:%d", port);
    const struct sidetrace_request *request =
        WHOLE(sidetrace_request, .start_step = SIDETRACE_UNSET, .steps = 2);
    const struct sidetrace_trace_options *options =
        WHOLE(sidetrace_trace_options, 0, 1000, 3, 2, 1, 0, 120, 5, request, "0", NULL);
    sidetrace_remote *remote;
    assert_int_equal(sidetrace_trace_detached(address, "logs", options, &remote, NULL, 0), 0);
    for (int ms = 0; sidetrace_remote_wait(remote, 1) == -ETIMEDOUT; ms++) {
        assert_true(ms < TIMEOUT_MS);
        sidetrace_step();
    }
    struct sidetrace_report *report = WHOLE(sidetrace_report, 0);
    assert_int_equal(sidetrace_remote_report(remote, 0, report), 0);
    assert_int_equal(report->outcome, SIDETRACE_OUTCOME_COMPLETE);
    assert_int_equal(report->last_step - report->first_step, 1);
    assert_true(report->clock_error_ns > 0);
    report = CUT_BEFORE(reason, sidetrace_report, 0);
    assert_int_equal(sidetrace_remote_report(remote, 0, report), 0);
    assert_int_equal(report->outcome, SIDETRACE_OUTCOME_COMPLETE);
    sidetrace_remote_release(remote);
}

static _Atomic int64_t inside_window_ns;

static int flush_two_spans(void *context, struct sidetrace_source_call *call)
{
    (void)context;
    if (call->size < sizeof *call || call->request->size < sizeof *call->request ||
        call->activities != SIDETRACE_USER_ANNOTATION || call->request->max_size != 1 << 30)
        return -EPROTO;
    const struct sidetrace_arg args[] = {
        {sidetrace_intern("bytes"), SIDETRACE_ARG_INT, {.integer = 7}, 0},
        {sidetrace_intern("peer"), SIDETRACE_ARG_TEXT, {.text = "node"}, 4}};
    int64_t time_ns = atomic_load(&inside_window_ns);
    struct sidetrace_timed_span span = {
        0, SIDETRACE_USER_ANNOTATION, "send", sidetrace_intern("network"), time_ns, time_ns, args,
        2};
    int err = sidetrace_sink_span(call->sink, guarded(&span, sizeof span));
    return err ? err
               : sidetrace_sink_span(call->sink,
                                     guarded(&span, offsetof(struct sidetrace_timed_span, args)));
}

static void sources_and_their_spans(void **state)
{
    (void)state;
    struct sidetrace_source source = {.version = SIDETRACE_SOURCE_VERSION,
                                      .name = "whole",
                                      .activities = SIDETRACE_USER_ANNOTATION,
                                      .flush = flush_two_spans};
    assert_int_equal(sidetrace_source_register(guarded(&source, sizeof source)), 0);
    source.name = "shorter";
    assert_int_equal(
        sidetrace_source_register(guarded(&source, offsetof(struct sidetrace_source, release))), 0);
    sidetrace_capture *capture =
        start(WHOLE(sidetrace_request, .start_step = SIDETRACE_UNSET,
                    .activities = SIDETRACE_USER_ANNOTATION, .max_size = 1 << 30));
    assert_int_equal(sidetrace_capture_wait(capture, SIDETRACE_STAGE_COLLECT, TIMEOUT_MS), 0);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    atomic_store(&inside_window_ns, now.tv_sec * INT64_C(1000000000) + now.tv_nsec);
    sidetrace_capture_stop(capture);
    const struct sidetrace_report *report = complete_report(capture);
    assert_int_equal(report->events, 4);
    assert_int_equal(report->source_count, 2);
    assert_string_equal(report->sources[1].name, "shorter");
    assert_int_equal(report->sources[1].status, SIDETRACE_STATUS_OK);
}

static int enter_directory(void **state)
{
    (void)state;
    return !mkdtemp(directory) || chdir(directory) != 0 ||
           setenv("SIDETRACE_DIR", directory, 1) != 0 || setenv("TMPDIR", directory, 1) != 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

static int remove_directory(void **state)
{
    (void)state;
    return nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_and_its_report), cmocka_unit_test(a_shorter_request_and_report),
        cmocka_unit_test(the_flight_recorder),      cmocka_unit_test(a_capture_over_tcp),
        cmocka_unit_test(sources_and_their_spans),
    };
    return cmocka_run_group_tests(tests, enter_directory, remove_directory);
}
