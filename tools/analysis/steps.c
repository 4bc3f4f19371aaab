#include "analysis/steps.h"

#include <math.h>

#include "analysis/arithmetic.h"

static int earliest_first(const void *left, const void *right)
{
    return compare_integers(((const struct update *)left)->end_ns,
                            ((const struct update *)right)->end_ns);
}

int steps_infer(step_list *steps, struct update *updates, size_t count)
{
    if (count == 0)
        return 0;
    qsort(updates, count, sizeof *updates, earliest_first);
    int64_t start_ns = updates[0].end_ns;
    for (size_t at = 1; at < count; at++) {
        if (updates[at].optimizer != updates[0].optimizer)
            continue;
        struct step_time *step = ARRAY_PUSH(steps);
        if (!step)
            return -ENOMEM;
        *step = (struct step_time){.number = (int64_t)steps->count,
                                   .start_ns = start_ns,
                                   .duration_ns = saturating_subtract(updates[at].end_ns, start_ns),
                                   .is_whole = true};
        start_ns = updates[at].end_ns;
    }
    return 0;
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
    if (whole > 0)
        spread = spread_of(steps->items, whole);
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
