#include "support.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "readers/read.h"

static char scratch[] = "/tmp/sidetrace-test-XXXXXX";

void yield_briefly(void)
{
    usleep(100);
}

int enter_scratch_directory(void **state)
{
    (void)state;
    return mkdtemp(scratch) && setenv("SIDETRACE_DIR", scratch, 1) == 0 ? chdir(scratch) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

int remove_scratch_directory(void **state)
{
    (void)state;
    return nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

int status_in_child(void (*job)(void))
{
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1); /* or a failure would go on to the next test here */
        signal(SIGSEGV, SIG_DFL);
        job();
        abort();
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void ignore_log(void *context, enum sidetrace_log_level level, const char *line)
{
    (void)context, (void)level, (void)line;
}

sidetrace_capture *start_capture(const struct sidetrace_request *request)
{
    sidetrace_capture *capture;
    assert_int_equal(sidetrace_capture_start(request, &capture), 0);
    return capture;
}

sidetrace_capture *start_collecting(const struct sidetrace_request *request)
{
    sidetrace_capture *capture = start_capture(request);
    assert_int_equal(sidetrace_capture_wait(capture, SIDETRACE_STAGE_COLLECT, TIMEOUT_MS), 0);
    return capture;
}

struct sidetrace_report final_report(sidetrace_capture *capture)
{
    struct sidetrace_report report = {.size = sizeof report};
    assert_int_not_equal(sidetrace_capture_wait(capture, SIDETRACE_STAGE_DONE, TIMEOUT_MS),
                         -ETIMEDOUT);
    assert_int_equal(sidetrace_capture_report(capture, &report), 0);
    sidetrace_capture_release(capture);
    return report;
}

struct sidetrace_report stop_and_report(sidetrace_capture *capture)
{
    sidetrace_capture_stop(capture);
    return final_report(capture);
}

void assert_verdict(const struct sidetrace_report *report, enum sidetrace_outcome outcome,
                    enum sidetrace_stage stage, const char *reason)
{
    assert_string_equal(report->reason, reason);
    assert_string_equal(sidetrace_outcome_name(report->outcome), sidetrace_outcome_name(outcome));
    assert_string_equal(sidetrace_stage_name(report->stage), sidetrace_stage_name(stage));
}

static int count_event(struct event_consumer *sink, const struct trace_event *event)
{
    struct census *census = (struct census *)sink;
    bool is_emitted = event->kind <= EVENT_COUNTER && !text_is(event->category, "paused") &&
                      !text_starts(event->name, STEP_NAME_PREFIX);
    if (census->name ? event->kind <= EVENT_COUNTER && text_is(event->name, census->name)
                     : is_emitted) {
        census->events++;
        census->unfinished += event->is_unfinished;
        census->duration_ns = event->duration_ns;
    }
    return 0;
}

struct census take_census(const char *path, const char *name)
{
    struct census census = {.sink.event = count_event, .name = name};
    struct error error = {0};
    trace_read(path, &census.sink, &census.info, &error);
    assert_string_equal(error.text, "");
    return census;
}

uint32_t random_below(uint64_t *state, uint32_t limit)
{
    *state = *state * UINT64_C(6364136223846793005) + 1442695040888963407;
    return (uint32_t)((*state >> 33) % limit);
}

int64_t setting(const char *variable, int64_t otherwise)
{
    const char *text = getenv(variable);
    return text && *text ? strtoll(text, NULL, 10) : otherwise;
}
