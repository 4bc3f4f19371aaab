#pragma once

#include "ring/excerpt.h"

/* In ticks: the slow step, and all the whole steps of its excerpt. */
struct slow_step_times {
    uint64_t slow_from, slow_until;
    uint64_t steps_from, steps_until;
    size_t other_steps;
    int32_t tid; /* of the thread that steps */
};

/* Appends a sentence, if one line has most of the step's extra time. */
void explain_slow_line(const struct excerpt *excerpt, const struct slow_step_times *times,
                       struct buffer *out);
