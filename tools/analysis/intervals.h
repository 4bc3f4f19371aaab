/* Sets of moments, for asking how long anything of a kind was going on. */
#pragma once

#include "base/arithmetic.h"
#include "base/buffer.h"

struct interval {
    int64_t start_ns;
    int64_t end_ns;
};

#define ALL_TIME ((struct interval){INT64_MIN, INT64_MAX})

static inline int64_t interval_length(struct interval interval)
{
    return saturating_subtract(interval.end_ns, interval.start_ns);
}

/* Its length is not positive if they have no moment in common. */
static inline struct interval interval_common(struct interval one, struct interval other)
{
    return (struct interval){MAX(one.start_ns, other.start_ns), MIN(one.end_ns, other.end_ns)};
}

/* A zeroed set is empty, and `items` is the owner's to free. */
typedef ARRAY(struct interval) interval_set;

/* In any order; spans that nest take no more room than the outermost. Both return 0 or -ENOMEM. */
int intervals_add(interval_set *set, struct interval interval);
int intervals_add_all(interval_set *set, const interval_set *more);
/* Orders them and joins those that touch. The functions below need that. */
void intervals_merge(interval_set *set);

/* The position of the first that ends after that time. */
size_t intervals_first_after(const interval_set *set, int64_t time_ns);
int64_t intervals_length_within_all(const interval_set *set, const interval_set *windows);
int64_t intervals_length(const interval_set *set);
int64_t intervals_length_within(const interval_set *set, struct interval window);
