/* Captures what lies between the job's cudaProfilerStart and cudaProfilerStop. */
#include <stdatomic.h>

#include "cuda_profiler/options.h"
#include "dispatch/dispatch.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "sidetrace_private.h"

/* Read when the library is loaded, since getenv races with the job's setenv. */
static struct sidetrace_request request;
static char output[PATH_MAX];
static struct error bad_option;

/* Stored as the Python package is imported. It orders nothing. */
static sidetrace_private_runner *_Atomic run_without_gil;

/* Guards `capture`, and is held while one starts. */
static struct lock lock = LOCK_INIT(LOCK_CUDA_PROFILER);
static sidetrace_capture *capture;

__attribute__((constructor(102))) static void read_environment(void)
{
    if (cuda_profiler_request(&request, &bad_option) != 0)
        return;
    COPY_STRING(output, request.output);
    request.output = output;
}

void sidetrace_private_set_gil_runner(sidetrace_private_runner *runner)
{
    atomic_store(&run_without_gil, runner);
}

static void log_output(const struct sidetrace_report *report)
{
    if (report->outcome == SIDETRACE_OUTCOME_COMPLETE) /* others have a line of their own */
        notify_log(SIDETRACE_LOG_WARNING, "the range from cudaProfilerStart is saved in %s",
                   report->output);
}

static void end_capture(void)
{
    sidetrace_capture_stop(capture);
    sidetrace_capture_release(capture);
    capture = NULL;
}

static void start(void)
{
    struct error error = bad_option;
    HOLD(&lock);
    if (capture)
        return;
    if (error.code == 0)
        dispatch_request(&request, (struct capture_options){.log = log_output}, NULL, &capture,
                         &error);
    if (capture && sidetrace_capture_wait(capture, SIDETRACE_STAGE_COLLECT, -1) != 0) {
        struct sidetrace_report report = {.size = sizeof report};
        sidetrace_capture_report(capture, &report);
        error_set(&error, -ECANCELED, "%s", report.message);
        end_capture();
    }
    if (!capture)
        notify_log(SIDETRACE_LOG_ERROR, "cudaProfilerStart begins no capture: %s", error.text);
}

static void stop(void)
{
    HOLD(&lock);
    end_capture();
}

void sidetrace_private_cuda_profiler(bool is_start)
{
    KEEP_ERRNO();
    /* PyTorch makes these calls with the GIL, which the sources need in order to start. */
    sidetrace_private_runner *runner = atomic_load(&run_without_gil);
    if (runner)
        runner(is_start ? start : stop);
    else
        (is_start ? start : stop)();
}

static void forget_parent(void)
{
    lock_reset(&lock);
    capture = NULL;
}

ON_FORK(FORK_CUDA_PROFILER, forget_parent)
