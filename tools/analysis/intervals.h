/* Sets of moments, for asking how long anything of a kind was going on. */
#pragma once

#include "base/buffer.h"

struct interval {
    int64_t start_ns;
    int64_t end_ns;
};

/* A zeroed set is empty, and `items` is the owner's to free. */
typedef ARRAY(struct interval) interval_set;

/* In any order. Both return 0 or -ENOMEM. */
int intervals_add(interval_set *set, struct interval interval);
int intervals_add_all(interval_set *set, const interval_set *more);
/* Orders them and joins those that touch. The functions below need that. */
void intervals_merge(interval_set *set);

int64_t intervals_length(const interval_set *set);
int64_t intervals_length_within(const interval_set *set, struct interval window);
