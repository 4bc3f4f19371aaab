#include "analysis/intervals.h"

#include "analysis/merge_sort.h"

static bool covers(struct interval outer, struct interval inner)
{
    return outer.start_ns <= inner.start_ns && outer.end_ns >= inner.end_ns;
}

int intervals_add(interval_set *set, struct interval interval)
{
    if (interval.end_ns <= interval.start_ns ||
        (set->count > 0 && covers(set->items[set->count - 1], interval)))
        return 0;
    while (set->count > 0 && covers(interval, set->items[set->count - 1]))
        set->count--;
    struct interval *added = ARRAY_PUSH(set);
    if (!added)
        return -ENOMEM;
    *added = interval;
    return 0;
}

int intervals_add_all(interval_set *set, const interval_set *more)
{
    int err = 0;
    for (size_t at = 0; err == 0 && at < more->count; at++)
        err = intervals_add(set, more->items[at]);
    return err;
}

static int by_start(const void *left, const void *right)
{
    return compare_integers(((const struct interval *)left)->start_ns,
                            ((const struct interval *)right)->start_ns);
}

static inline bool starts_before(const void *left, const void *right, const void *unused)
{
    (void)unused;
    return by_start(left, right) < 0;
}

void intervals_merge(interval_set *set)
{
    if (set->count == 0)
        return;
    size_t ordered = 1;
    while (ordered < set->count && set->items[ordered - 1].start_ns <= set->items[ordered].start_ns)
        ordered++;
    if (ordered < set->count &&
        !merge_sort(set->items, set->count, sizeof *set->items, starts_before, NULL))
        qsort(set->items, set->count, sizeof *set->items, by_start); /* which needs no memory */
    struct interval *last = set->items;
    for (size_t at = 1; at < set->count; at++) {
        if (set->items[at].start_ns > last->end_ns)
            *++last = set->items[at];
        else
            last->end_ns = MAX(last->end_ns, set->items[at].end_ns);
    }
    set->count = (size_t)(last - set->items) + 1;
}

int64_t intervals_length(const interval_set *set)
{
    return intervals_length_within(set, ALL_TIME);
}

size_t intervals_first_after(const interval_set *set, int64_t time_ns)
{
    size_t low = 0;
    for (size_t high = set->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (set->items[middle].end_ns > time_ns)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

int64_t intervals_length_within(const interval_set *set, struct interval window)
{
    int64_t length_ns = 0;
    for (size_t at = intervals_first_after(set, window.start_ns);
         at < set->count && set->items[at].start_ns < window.end_ns; at++)
        length_ns = saturating_add(
            length_ns, saturating_subtract(MIN(set->items[at].end_ns, window.end_ns),
                                           MAX(set->items[at].start_ns, window.start_ns)));
    return length_ns;
}

int64_t intervals_length_within_all(const interval_set *set, const interval_set *windows)
{
    int64_t length_ns = 0;
    ARRAY_EACH (window, windows)
        add_to(&length_ns, intervals_length_within(set, *window));
    return length_ns;
}
