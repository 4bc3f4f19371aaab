/* When to take the next round of samples. Pure. */
#pragma once

#include "base/util.h"

/* Set the first two members and zero the rest. */
struct pace {
    int64_t interval_ns; /* as asked for */
    double max_share;    /* of one CPU */

    int64_t due_ns;
    int64_t last_ns;
    int64_t last_cpu_ns;
    double allowance_ns; /* of CPU time; negative after rounds that cost too much */
    uint64_t random;
};

/* After each round, with the CPU time that the sampling thread has used in all. */
int64_t pace_next_ns(struct pace *pace, int64_t now_ns, int64_t cpu_ns);
