#include "analysis/steps.h"

#include <math.h>

#include "base/arithmetic.h"

static int earliest_first(const void *left, const void *right)
{
    return compare_integers(((const struct step_time *)left)->host.start_ns,
                            ((const struct step_time *)right)->host.start_ns);
}

void steps_sort_by_time(step_list *steps)
{
    if (steps->count > 0)
        qsort(steps->items, steps->count, sizeof *steps->items, earliest_first);
}

size_t steps_begun_by(const step_list *steps, int64_t time_ns)
{
    size_t low = 0;
    for (size_t high = steps->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (steps->items[middle].host.start_ns > time_ns)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

const struct step_time *steps_find_by_time(const step_list *steps, int64_t time_ns)
{
    size_t begun = steps_begun_by(steps, time_ns);
    return begun > 0 && time_ns < steps->items[begun - 1].host.end_ns ? &steps->items[begun - 1]
                                                                      : NULL;
}

static int short_on_host_first(const void *left, const void *right)
{
    return compare_integers(interval_length(((const struct step_time *)left)->host),
                            interval_length(((const struct step_time *)right)->host));
}

static int whole_and_short_first(const void *left, const void *right)
{
    const struct step_time *one = left;
    const struct step_time *other = right;
    return one->is_whole != other->is_whole
               ? other->is_whole - one->is_whole
               : compare_integers(one->duration_ns, other->duration_ns);
}

static int by_number(const void *left, const void *right)
{
    return compare_integers(((const struct step_time *)left)->number,
                            ((const struct step_time *)right)->number);
}

static struct step_spread spread_of(const struct step_time *sorted, size_t count)
{
    struct step_spread spread = {
        .count = count,
        .shortest_ns = sorted[0].duration_ns,
        .median_ns = midpoint(sorted[(count - 1) / 2].duration_ns, sorted[count / 2].duration_ns),
        .p90_ns = sorted[count - 1 - count / 10].duration_ns,
        .longest_ns = sorted[count - 1].duration_ns,
    };
    for (size_t at = 0; at < count; at++)
        spread.total_ns = saturating_add(spread.total_ns, sorted[at].duration_ns);
    spread.mean_ns = spread.total_ns / (int64_t)count;
    double squares = 0;
    for (size_t at = 0; at < count; at++) {
        double distance = (double)sorted[at].duration_ns - (double)spread.mean_ns;
        squares += distance * distance;
    }
    if (count > 1)
        spread.deviation_ns = (int64_t)MIN(sqrt(squares / (double)(count - 1)), 0x1p62);
    return spread;
}

struct step_spread steps_measure(step_list *steps)
{
    struct step_spread spread = {0};
    if (steps->count == 0)
        return spread;
    qsort(steps->items, steps->count, sizeof *steps->items, whole_and_short_first);
    size_t whole = 0;
    while (whole < steps->count && steps->items[whole].is_whole)
        whole++;
    if (whole > 0) {
        spread = spread_of(steps->items, whole);
        qsort(steps->items, whole, sizeof *steps->items, short_on_host_first);
        spread.host_median_ns = midpoint(interval_length(steps->items[(whole - 1) / 2].host),
                                         interval_length(steps->items[whole / 2].host));
    }
    qsort(steps->items, steps->count, sizeof *steps->items, by_number);
    return spread;
}

const struct step_time *steps_find_whole(const step_list *steps, int64_t number)
{
    if (steps->count == 0)
        return NULL;
    const struct step_time *step = bsearch(&(struct step_time){.number = number}, steps->items,
                                           steps->count, sizeof *step, by_number);
    return step && step->is_whole ? step : NULL;
}
