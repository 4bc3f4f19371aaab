/* How long the recent steps took. Pure. */
#pragma once

#include "runtime/steps.h"

/* A zeroed one knows no step. */
struct recent_steps {
    int64_t count;
    int64_t mean_ns;
    int64_t p10_ns;
    int64_t median_ns;
    int64_t p90_ns;
    int64_t max_ns;
};

/* Of the last 10 s, or the last 10 steps if that is more. The newest is last. It reorders them. */
struct recent_steps recent_steps_of(struct timed_step *steps, size_t count);
