#include "runtime/recent_steps.h"

#include <stdlib.h>

#include "base/arithmetic.h"

#define RECENT_NS (10 * SECOND)
enum { MIN_STEPS = 10 };

static int by_duration(const void *left, const void *right)
{
    return compare_integers(((const struct timed_step *)left)->duration_ns,
                            ((const struct timed_step *)right)->duration_ns);
}

struct recent_steps recent_steps_of(struct timed_step *steps, size_t count)
{
    size_t first = count;
    int64_t total_ns = 0;
    /* A gap in the indices is a fork: the steps before it are the parent's. */
    while (first > 0 && (total_ns < RECENT_NS || count - first < MIN_STEPS) &&
           (first == count || steps[first - 1].index + 1 == steps[first].index))
        total_ns += steps[--first].duration_ns;
    size_t taken = count - first;
    if (taken == 0)
        return (struct recent_steps){0};
    struct timed_step *recent = steps + first;
    qsort(recent, taken, sizeof *recent, by_duration);
    return (struct recent_steps){.count = (int64_t)taken,
                                 .mean_ns = total_ns / (int64_t)taken,
                                 .p10_ns = recent[taken / 10].duration_ns,
                                 .median_ns = recent[taken / 2].duration_ns,
                                 .p90_ns = recent[taken - 1 - taken / 10].duration_ns,
                                 .max_ns = recent[taken - 1].duration_ns};
}
