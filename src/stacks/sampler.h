/* Samples every Python thread, round by round. A thread's equal samples in a row make one record.
 *
 * A sample stands for the time from halfway since the round before until halfway to the next, so a
 * late round or a lower rate leaves the shares of time as they are. */
#pragma once

#include "record/appender.h"
#include "stacks/walker.h"

struct sampled_thread;

/* Takes a RECORD_SAMPLE, which lasts until it returns. */
typedef void sample_consumer(void *context, const struct record_draft *sample);

/* Set `walker.layout` and the two members after it, and zero the rest. */
struct sampler {
    struct walker walker;
    sample_consumer *consume;
    void *context;

    int64_t taken;
    int64_t discarded;

    ARRAY(struct sampled_thread *) threads;
    struct map positions; /* from a thread's state to its position plus one */
    uintptr_t newest_thread;
    int64_t listed_ns;
    int listings_due;
    int64_t next_look_ns; /* at whether it shares a CPU with a busy thread */
    int64_t look_every_ns;
    struct python_stack stack;
};

/* `before_ns` is when the round before it was, or would have been. */
void sampler_take_round(struct sampler *sampler, int64_t before_ns, int64_t now_ns);
/* Hands over what it holds, as lasting until then, and forgets the threads. */
void sampler_flush(struct sampler *sampler, int64_t end_ns);
/* Shows what it holds to another consumer, as lasting until then, and keeps it. */
void sampler_peek(const struct sampler *sampler, int64_t end_ns, sample_consumer *consume,
                  void *context);
void sampler_free(struct sampler *sampler);
