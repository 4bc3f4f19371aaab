/* A trace names an optimizer only by its class. Several of one class are told apart by what is
 * around and inside their calls, which repeats with each iteration. */
#include "analysis/inferred_steps.h"

enum { MAX_PERIOD = 32 };
/* From the one that tells most to the one that is surest to repeat. */
enum sign { SIGN_SURROUNDINGS, SIGN_WORK, SIGN_BACKWARD, SIGN_CLASS, SIGNS };

struct update {
    int64_t end_ns;
    uint64_t signs[SIGNS];
};

typedef ARRAY(struct update) update_list;

static struct update describe(const struct span_list *spans, const struct labels *labels,
                              uint32_t span)
{
    const struct span *all = spans->all.items;
    struct update update = {all[span].time.end_ns, {0}};
    update.signs[SIGN_CLASS] = label_of_span(labels, spans, span)->name_key;
    for (uint32_t at = span + 1;
         at < span_list_row(spans, span)->end && all[at].time.start_ns < update.end_ns; at++)
        update.signs[SIGN_WORK] += label_of_span(labels, spans, at)->kind == CALL_OPERATOR;
    EACH_ANCESTOR(at, spans, span)
    update.signs[SIGN_SURROUNDINGS] += label_of_span(labels, spans, at)->name_key;
    return update;
}

/* An optimizer may wrap another. */
static bool is_outermost_update(const struct span_list *spans, const struct labels *labels,
                                uint32_t span)
{
    if (!(label_of_span(labels, spans, span)->traits & TRAIT_UPDATE))
        return false;
    EACH_ANCESTOR(at, spans, spans->parents[span])
    if (label_of_span(labels, spans, at)->traits & TRAIT_UPDATE)
        return false;
    return true;
}

static int earliest_first(const void *left, const void *right)
{
    return compare_integers(((const struct update *)left)->end_ns,
                            ((const struct update *)right)->end_ns);
}

/* Counts for each update the nodes of the backward passes since the one before. */
static void count_backward(update_list *updates, const struct span_list *spans,
                           const struct labels *labels)
{
    for (uint32_t at = 0; at < spans->all.count; at++) {
        if (!(label_of_span(labels, spans, at)->traits & TRAIT_BACKWARD_NODE) ||
            span_list_row(spans, at)->layer != 0)
            continue;
        size_t low = 0;
        for (size_t high = updates->count; low < high;) {
            size_t middle = low + (high - low) / 2;
            if (updates->items[middle].end_ns > spans->all.items[at].time.start_ns)
                high = middle;
            else
                low = middle + 1;
        }
        if (low < updates->count)
            updates->items[low].signs[SIGN_BACKWARD]++;
    }
}

static size_t count_differences(const update_list *updates, enum sign sign, size_t first,
                                size_t distance)
{
    size_t differences = 0;
    for (size_t at = first; at + distance < updates->count; at++)
        differences += updates->items[at].signs[sign] != updates->items[at + distance].signs[sign];
    return differences;
}

/* The trace may begin inside the first iteration, in which optimizers also make their state. Of the
 * later updates one in ten may differ. A few odd ones among equals make no period. */
static bool repeats(const update_list *updates, enum sign sign, size_t period)
{
    size_t first = updates->count >= 3 * period ? period : updates->count > 2 * period;
    size_t count = updates->count - first;
    return count >= 2 * period &&
           10 * count_differences(updates, sign, first, period) <= count - period &&
           (period == 1 || period * count_differences(updates, sign, first, 1) >= count - 1);
}

/* One update that does more every few times is one optimizer's own rhythm, as Shampoo's is. Two
 * that alternate cannot be told from two optimizers. */
static bool is_occasional(const update_list *updates, enum sign sign, size_t period)
{
    const struct update *last = &updates->items[updates->count - period];
    size_t alike = 0;
    for (size_t at = 0; period > 2 && at < period; at++) {
        size_t equals = 0;
        for (size_t other = 0; other < period; other++)
            equals += last[at].signs[sign] == last[other].signs[sign];
        alike = MAX(alike, equals);
    }
    return alike == period - 1 && period > 2;
}

/* The number of updates in an iteration: the longest period of any sign. 0 if none repeats. */
static size_t find_period(const update_list *updates)
{
    size_t longest = 0;
    size_t periods[SIGNS];
    for (enum sign sign = 0; sign < SIGNS; sign++) {
        size_t period = 1;
        while (period <= MAX_PERIOD && !repeats(updates, sign, period))
            period++;
        if (period > MAX_PERIOD && sign == SIGN_CLASS)
            return 0;
        periods[sign] = period <= MAX_PERIOD ? period : 0;
    }
    /* A critic's and a generator's updates differ both in their work and in their gradients. */
    for (enum sign sign = 0; sign < SIGNS; sign++) {
        bool needs_support = (sign == SIGN_WORK || sign == SIGN_BACKWARD) &&
                             periods[SIGN_WORK] != periods[SIGN_BACKWARD];
        if (!needs_support || !is_occasional(updates, sign, periods[sign]))
            longest = MAX(longest, periods[sign]);
    }
    return longest;
}

static int add_steps(step_list *steps, const update_list *updates)
{
    size_t period = find_period(updates);
    int64_t start_ns = updates->items->end_ns;
    for (size_t at = 1; at < updates->count; at++) {
        const struct update *update = &updates->items[at];
        if (period > 0 ? at % period != 0
                       : update->signs[SIGN_CLASS] != updates->items->signs[SIGN_CLASS])
            continue;
        struct step_time *step = ARRAY_PUSH(steps);
        if (!step)
            return -ENOMEM;
        *step = step_over((int64_t)steps->count, (struct interval){start_ns, update->end_ns});
        start_ns = update->end_ns;
    }
    return 0;
}

int steps_infer(step_list *steps, const struct span_list *spans, const struct labels *labels)
{
    update_list updates = {0};
    int err = 0;
    for (uint32_t at = 0; err == 0 && at < spans->all.count; at++) {
        if (!is_outermost_update(spans, labels, at))
            continue;
        struct update *update = ARRAY_PUSH(&updates);
        if (update)
            *update = describe(spans, labels, at);
        err = update ? 0 : -ENOMEM;
    }
    if (err == 0 && updates.count > 0) {
        qsort(updates.items, updates.count, sizeof *updates.items, earliest_first);
        count_backward(&updates, spans, labels);
        err = add_steps(steps, &updates);
    }
    free(updates.items);
    return err;
}
