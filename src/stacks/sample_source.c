/* Samples of Python's stacks as a source, and the thread that takes them. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "capture/capture.h"
#include "capture/sink_private.h"
#include "record/recorder.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/thread.h"
#include "stacks/interpreter.h"
#include "stacks/pace.h"
#include "stacks/sampler.h"

/* Under the promised 5%, with room for what a round costs beyond its allowance. */
#define MAX_CPU_SHARE 0.045
/* Set, it lifts that limit, for the stress test. */
#define UNLIMITED_VARIABLE "SIDETRACE_PRIVATE_UNLIMITED_SAMPLES"
/* From linux/close_range.h, which older systems lack. */
enum { UNSHARE_DESCRIPTORS = 2 };

/* Guards `sampling`. Only the sampler's thread and the source's take it. */
static struct lock lock = LOCK_INIT(LOCK_SAMPLER);
static struct sampling {
    bool has_thread;
    struct sampler *sampler; /* from start until release */
    bool is_started;
    uint32_t epoch;
    struct pace pace;
    int64_t round_ns;
    int64_t rounds;
    int64_t sampled_ns; /* the time that those rounds stand for */
} sampling;
static struct eventcount changed;
static double max_share = MAX_CPU_SHARE; /* fixed before the source is added */

static int64_t take_round(void)
{
    int64_t before_ns = sampling.round_ns;
    int64_t now_ns = sampling.round_ns = monotonic_ns();
    if (recorder_activities(sampling.epoch) & SIDETRACE_CPU) {
        sampler_take_round(sampling.sampler, before_ns, now_ns);
        sampling.rounds++;
        sampling.sampled_ns += now_ns - before_ns;
    } else { /* readers cut samples at the window's end, but not at a pause */
        bool is_paused = recorder_is_collecting(sampling.epoch);
        sampler_flush(sampling.sampler, is_paused ? before_ns + (now_ns - before_ns) / 2 : now_ns);
    }
    return pace_next_ns(&sampling.pace, monotonic_ns(), clock_ns(CLOCK_THREAD_CPUTIME_ID));
}

static void *run_sampler(void *unused)
{
    thread_become_punctual("sidetrace-stack");
#ifdef SYS_close_range
    /* With a table of its own, the files that it keeps opening take none of the job's numbers. */
    syscall(SYS_close_range, 0, ~0U, UNSHARE_DESCRIPTORS);
#endif
    for (;;) {
        uint32_t seen = eventcount_read(&changed);
        lock_take(&lock);
        int64_t next_ns = sampling.is_started ? take_round() : NEVER;
        lock_give(&lock);
        eventcount_wait(&changed, seen, next_ns);
    }
    return unused;
}

static void record_sample(void *sink, const struct record_draft *sample)
{
    sink_add_sample(sink, sample);
}

static int start(void *context, struct sidetrace_source_call *call)
{
    (void)context;
    HOLD(&lock);
    int err = sampling.has_thread ? 0 : thread_start(run_sampler, NULL);
    sampling.has_thread = err == 0;
    struct sampler *sampler = err == 0 ? calloc(1, sizeof *sampler) : NULL;
    if (!sampler)
        return err ? err : -ENOMEM;
    sampler->walker.layout = interpreter_layout();
    sampler->consume = record_sample;
    sampler->context = call->sink;
    int64_t interval_ns = SECOND / call->request->sample_rate;
    sampling = (struct sampling){.has_thread = true,
                                 .sampler = sampler,
                                 .is_started = true,
                                 .epoch = sink_epoch(call->sink),
                                 .pace = {interval_ns, max_share},
                                 .round_ns = monotonic_ns() - interval_ns};
    eventcount_notify(&changed);
    return 0;
}

static int stop(void *context, struct sidetrace_source_call *call)
{
    (void)context, (void)call;
    HOLD(&lock);
    sampling.is_started = false;
    sampler_flush(sampling.sampler, monotonic_ns());
    return 0;
}

static int release(void *context, struct sidetrace_source_call *call)
{
    (void)context;
    HOLD(&lock);
    struct sampler *sampler = sampling.sampler;
    if (!sampler)
        return 0;
    if (sampling.rounds > 0)
        snprintf(call->message, sizeof call->message,
                 "%" PRId64 " samples, at %.0f Hz; %" PRId64 " more were discarded.",
                 sampler->taken, (double)sampling.rounds * SECOND / (double)sampling.sampled_ns,
                 sampler->discarded);
    sampler_free(sampler);
    free(sampler);
    sampling.sampler = NULL;
    return 0;
}

static bool is_absent(void *context, struct sidetrace_source_call *call)
{
    (void)context;
    if (call->request->sample_rate == SIDETRACE_OFF)
        return true;
    if (interpreter_layout())
        return false;
    COPY_STRING(call->reason, "unknown_python");
    COPY_STRING(call->message, interpreter_problem());
    return true;
}

void sidetrace_private_add_sampler(const struct python_layout *layout, const char *python_version,
                                   const struct code_place *innermost, size_t count)
{
    KEEP_ERRNO();
    static const struct sidetrace_source source = {.size = sizeof source,
                                                   .version = SIDETRACE_SOURCE_VERSION,
                                                   .name = "samples",
                                                   .activities = SIDETRACE_CPU,
                                                   .start = start,
                                                   .stop = stop,
                                                   .release = release};
    if (getenv(UNLIMITED_VARIABLE))
        max_share = 1;
    interpreter_adopt(layout, python_version, innermost, count);
    capture_add_source(&source, (struct source_traits){is_absent, .has_no_events = true});
}

/* The parent's sampler may be in the midst of a round, so its memory is left alone. */
static void forget_parent(void)
{
    lock_reset(&lock);
    sampling = (struct sampling){0};
}

ON_FORK(FORK_SAMPLER, forget_parent)
