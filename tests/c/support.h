/* What the C tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/util.h"
#include "model/trace.h"
#include "sidetrace_source.h"

#define TIMEOUT_MS 60000

#define WAIT_UNTIL(condition)                                                          \
    for (int64_t give_up_ns = monotonic_ns() + TIMEOUT_MS * MILLISECOND; !(condition); \
         yield_briefly())                                                              \
    assert_true(monotonic_ns() < give_up_ns)

void yield_briefly(void);

/* A group's set-up and tear-down: its tests run in a new directory. */
int enter_scratch_directory(void **state);
int remove_scratch_directory(void **state);

/* Runs a job, which must exit, in a child. Gives its exit status, or minus the signal. */
int status_in_child(void (*job)(void));
sidetrace_log_callback ignore_log;

sidetrace_capture *start_capture(const struct sidetrace_request *request);
/* Also waits until it collects. */
sidetrace_capture *start_collecting(const struct sidetrace_request *request);
/* Waits for the final report, and releases the handle. */
struct sidetrace_report final_report(sidetrace_capture *capture);
struct sidetrace_report stop_and_report(sidetrace_capture *capture);
void assert_verdict(const struct sidetrace_report *report, enum sidetrace_outcome outcome,
                    enum sidetrace_stage stage, const char *reason);

struct census {
    struct event_consumer sink;
    const char *name; /* the events to count; NULL for all that the job emitted */
    int64_t events;
    int64_t unfinished;
    int64_t duration_ns; /* of the last */
    struct trace_info info;
};

struct census take_census(const char *path, const char *name);

/* A small generator, so that a seed means the same everywhere. */
uint32_t random_below(uint64_t *state, uint32_t limit);
/* The number in an environment variable, or the default. */
int64_t setting(const char *variable, int64_t otherwise);
