#include "analysis/diff.h"

#include <math.h>

#define MOVED_SHARE 0.05
/* Samples vary, so a line must change by one part in so many of the longer step. */
enum { MIN_LINE_PART = 100 };

/* The list's group for a total of the other side; new and zero if it had none, or NULL. */
static struct operator_total *counterpart(struct total_list *list,
                                          const struct operator_total *total)
{
    const struct call call = {
        .kind = total->kind, .name = total->name, .shapes = total->shapes, .module = total->module};
    return totals_group(list, &call, total->stack);
}

static bool is_same(const struct change *change)
{
    return change->self_ns[BEFORE] == change->self_ns[AFTER] &&
           change->calls[BEFORE] == change->calls[AFTER];
}

static int add_changes(struct diff *diff, struct total_list *before, struct total_list *after,
                       const double units[SIDES])
{
    for (size_t at = 0; at < before->count; at++)
        if (!counterpart(after, &before->items[at]))
            return -ENOMEM;
    for (size_t at = 0; at < after->count; at++) {
        const struct operator_total *totals[SIDES] = {counterpart(before, &after->items[at]),
                                                      &after->items[at]};
        struct change *change = totals[BEFORE] ? ARRAY_PUSH(&diff->changes) : NULL;
        if (!change)
            return -ENOMEM;
        change->kind = totals[AFTER]->kind;
        change->name = totals[AFTER]->name;
        change->module = totals[AFTER]->module;
        for (enum side side = BEFORE; side < SIDES; side++) {
            double self_ns = (double)MAX(totals[side]->self.time_ns, 0) / units[side];
            change->self_ns[side] = llround(MIN(self_ns, 0x1p62));
            change->calls[side] = (double)totals[side]->calls / units[side];
        }
        if (is_same(change))
            diff->changes.count--;
    }
    return 0;
}

static int largest_first(const void *left, const void *right)
{
    const struct change *one = left;
    const struct change *other = right;
    int order = compare_integers(llabs(growth_ns(other->self_ns)), llabs(growth_ns(one->self_ns)));
    return order != 0 ? order : compare_texts(one->name, other->name);
}

static int largest_line_first(const void *left, const void *right)
{
    const struct line_change *one = left;
    const struct line_change *other = right;
    return compare_integers(llabs(growth_ns(other->time_ns)), llabs(growth_ns(one->time_ns)));
}

static int add_lines(struct diff *diff, const struct job jobs[SIDES])
{
    const int64_t *mean_ns = diff->time_ns[STATISTIC_MEAN];
    diff->has_operators = jobs[AFTER].traces.items->summary.model.has_operators;
    int err =
        line_changes_find(&diff->lines, jobs, MAX(mean_ns[BEFORE], mean_ns[AFTER]) / MIN_LINE_PART);
    if (diff->lines.count > 0)
        qsort(diff->lines.items, diff->lines.count, sizeof *diff->lines.items, largest_line_first);
    return err;
}

int diff_jobs(struct diff *diff, const struct job jobs[SIDES], struct error *error)
{
    struct job_totals *job_totals = diff->job_totals;
    for (enum side side = BEFORE; side < SIDES; side++)
        if (job_totals_add_up(&job_totals[side], &jobs[side], &diff->strings) != 0)
            return error_system(error, -ENOMEM, "cannot compare the traces");
    diff->is_per_step = job_totals[BEFORE].spread.count > 0;
    if (diff->is_per_step != (job_totals[AFTER].spread.count > 0))
        return error_set(error, -EINVAL,
                         "%s has no whole step, but the other side has; capture both with --steps",
                         jobs[diff->is_per_step ? AFTER : BEFORE].traces.items[0].path);
    double units[SIDES];
    for (enum side side = BEFORE; side < SIDES; side++) {
        const struct job_totals *totals = &job_totals[side];
        units[side] = diff->is_per_step ? totals->steps_covered : (double)jobs[side].traces.count;
        const int64_t steps_ns[STATISTICS] = {totals->spread.median_ns, totals->spread.mean_ns,
                                              totals->spread.p90_ns};
        for (enum statistic at = 0; at < STATISTICS; at++)
            diff->time_ns[at][side] = diff->is_per_step ? steps_ns[at] : totals->mean_extent_ns;
        if (diff->time_ns[STATISTIC_MEDIAN][side] <= 0)
            return error_set(error, -ENODATA, "%s has no steps, operators or kernels to compare",
                             jobs[side].traces.items[0].path);
    }
    if (add_changes(diff, &job_totals[BEFORE].operators, &job_totals[AFTER].operators, units) !=
            0 ||
        add_changes(diff, &job_totals[BEFORE].kernels, &job_totals[AFTER].kernels, units) != 0 ||
        add_lines(diff, jobs) != 0)
        return error_system(error, -ENOMEM, "cannot compare the traces");
    if (diff->changes.count > 0)
        qsort(diff->changes.items, diff->changes.count, sizeof *diff->changes.items, largest_first);
    return 0;
}

const char *statistic_name(enum statistic statistic)
{
    static const char *const names[STATISTICS] = {"median", "mean", "p90"};
    return names[statistic];
}

bool diff_hides(const struct diff *diff, enum statistic statistic)
{
    double own = fabs(growth_share(diff->time_ns[statistic]));
    double median = fabs(growth_share(diff->time_ns[STATISTIC_MEDIAN]));
    return own >= MOVED_SHARE && median < MOVED_SHARE && median < own / 2;
}

void diff_free(struct diff *diff)
{
    for (enum side side = BEFORE; side < SIDES; side++)
        job_totals_free(&diff->job_totals[side]);
    free(diff->changes.items);
    free(diff->lines.items);
    string_table_free(&diff->strings);
}
