/* Samples of Python's stacks as a source. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "capture/capture.h"
#include "capture/sink_private.h"
#include "record/recorder.h"
#include "runtime/hooks.h"
#include "stacks/history.h"
#include "stacks/interpreter.h"
#include "stacks/sampler.h"
#include "stacks/sampling_thread.h"

/* Set, it lifts the limit on the sampler's CPU time, for the stress test. */
#define UNLIMITED_VARIABLE "SIDETRACE_PRIVATE_UNLIMITED_SAMPLES"
/* A smaller one has no room to spare for samples, nor chunks that hold a deep stack. */
#define MIN_BUFFER_SIZE MIB

/* Guarded by sampling_lock. */
static struct sampling {
    struct sampler *sampler; /* from start until release */
    uint32_t epoch;
    int64_t interval_ns; /* that was asked for */
    int64_t rounds;
    int64_t sampled_ns; /* the time that those rounds stand for */
    int64_t round_ns;   /* of the last one, or 0 if it recorded nothing */
} sampling;

static void end_samples(int64_t end_ns)
{
    sampler_flush(sampling.sampler, end_ns);
    /* The limit on CPU time may have put off the next round for most of the window. */
    if (sampling.round_ns != 0)
        sampling.sampled_ns += MAX(end_ns - sampling.round_ns - sampling.interval_ns, 0);
    sampling.round_ns = 0;
}

static void take_round(int64_t before_ns, int64_t now_ns)
{
    if (recorder_activities(sampling.epoch) & SIDETRACE_CPU) {
        sampler_take_round(sampling.sampler, before_ns, now_ns);
        sampling.rounds++;
        sampling.sampled_ns += now_ns - before_ns;
        sampling.round_ns = now_ns;
    } else { /* readers cut samples at the window's end, but not at a pause */
        bool is_paused = recorder_is_collecting(sampling.epoch);
        end_samples(is_paused ? before_ns + (now_ns - before_ns) / 2 : now_ns);
    }
}

static void record_sample(void *sink, const struct record_draft *sample)
{
    sink_add_sample(sink, sample);
}

static int start(void *context, struct sidetrace_source_call *call)
{
    (void)context;
    HOLD(&sampling_lock);
    struct sampler *sampler = calloc(1, sizeof *sampler);
    int err = sampler ? sampling_start(SAMPLING_FOR_CAPTURE, call->request->sample_rate, take_round)
                      : -ENOMEM;
    if (err) {
        free(sampler);
        return err;
    }
    sampler->walker.layout = interpreter_layout();
    sampler->consume = record_sample;
    sampler->context = call->sink;
    sampling = (struct sampling){sampler, .epoch = sink_epoch(call->sink),
                                 .interval_ns = SECOND / call->request->sample_rate};
    return 0;
}

static int stop(void *context, struct sidetrace_source_call *call)
{
    (void)context;
    (void)call;
    HOLD(&sampling_lock);
    sampling_stop(SAMPLING_FOR_CAPTURE);
    end_samples(monotonic_ns());
    return 0;
}

static int release(void *context, struct sidetrace_source_call *call)
{
    (void)context;
    HOLD(&sampling_lock);
    struct sampler *sampler = sampling.sampler;
    if (!sampler)
        return 0;
    if (sampling.rounds > 0)
        snprintf(call->message, sizeof call->message,
                 "%" PRId64 " sample%s, at %.0f Hz; %" PRId64 " more were discarded.",
                 sampler->taken, sampler->taken == 1 ? "" : "s",
                 (double)sampling.rounds * SECOND / (double)sampling.sampled_ns,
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
    if (!interpreter_layout()) {
        COPY_STRING(call->reason, "unknown_python");
        COPY_STRING(call->message, interpreter_problem());
        return true;
    }
    if (call->request->buffer_size >= MIN_BUFFER_SIZE)
        return false;
    COPY_STRING(call->reason, "small_buffer");
    COPY_STRING(call->message, "Samples need a buffer_size of 1M or more.");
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
        sampling_lift_limit();
    interpreter_adopt(layout, python_version, innermost, count);
    history_note_interpreter();
    capture_add_source(&source, (struct source_traits){is_absent, .has_no_events = true});
}

/* The parent's sampler may be in the midst of a round, so its memory is left alone. */
static void forget_parent(void)
{
    sampling_forget_parent();
    history_forget_parent();
    sampling = (struct sampling){0};
}

ON_FORK(FORK_SAMPLER, forget_parent)
