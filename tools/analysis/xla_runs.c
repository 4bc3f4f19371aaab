#include "analysis/xla_runs.h"

#include "analysis/totals.h"

int xla_runs_add(struct xla_runs *runs, struct string_table *strings,
                 const struct trace_event *event)
{
    uint64_t id = (uint64_t)event_integer(event, RUN_ID_KEY, 0);
    if (id == 0)
        return 0;
    struct interval time = interval_of_event(event);
    uint64_t position = map_get(&runs->positions, id);
    if (position != 0) {
        struct interval *known = &runs->all.items[position - 1].time;
        *known =
            (struct interval){MIN(known->start_ns, time.start_ns), MAX(known->end_ns, time.end_ns)};
        return 0;
    }
    const struct text *module = string_table_intern(strings, event_text(event, HLO_MODULE_KEY));
    struct xla_run *run = module ? ARRAY_PUSH(&runs->all) : NULL;
    if (!run || !map_put(&runs->positions, id, runs->all.count))
        return -ENOMEM;
    *run = (struct xla_run){time, module};
    return 0;
}

static int by_module_and_end(const void *left, const void *right)
{
    const struct xla_run *one = left;
    const struct xla_run *other = right;
    return one->module != other->module ? compare_texts(one->module, other->module)
                                        : compare_integers(one->time.end_ns, other->time.end_ns);
}

/* The first of the runs of the module that takes longest, of those that ran once a step. */
static const struct xla_run *find_main_runs(struct xla_runs *runs, size_t steps)
{
    const struct xla_run *all = runs->all.items;
    const struct xla_run *best = NULL;
    int64_t best_ns = 0;
    qsort(runs->all.items, runs->all.count, sizeof *all, by_module_and_end);
    for (size_t first = 0, end = 0; first < runs->all.count; first = end) {
        int64_t time_ns = 0;
        for (; end < runs->all.count && all[end].module == all[first].module; end++)
            time_ns = saturating_add(time_ns, interval_length(all[end].time));
        if (end - first == steps && time_ns > best_ns) {
            best = all + first;
            best_ns = time_ns;
        }
    }
    return best;
}

/* Whether a step's run had not ended when the next step did. */
static bool has_run_ahead(const struct xla_run *main, const step_list *steps)
{
    for (size_t at = 0; at < steps->count; at++) {
        struct interval step = step_interval(&steps->items[at]);
        int64_t next_end_ns =
            at + 1 < steps->count
                ? step_interval(&steps->items[at + 1]).end_ns
                : saturating_add(step.end_ns,
                                 saturating_add(interval_length(step), interval_length(step)));
        if (main[at].time.end_ns > next_end_ns)
            return true;
    }
    return false;
}

bool xla_runs_time_steps(struct xla_runs *runs, step_list *steps)
{
    if (runs->all.count == 0 || steps->count == 0)
        return false;
    ARRAY_EACH (step, steps)
        if (!step->is_whole)
            return false;
    const struct xla_run *main = find_main_runs(runs, steps->count);
    if (!main || !has_run_ahead(main, steps))
        return false;
    int64_t start_ns = main->time.start_ns;
    for (size_t at = 0; at < steps->count; start_ns = main[at++].time.end_ns) {
        steps->items[at].start_ns = start_ns;
        steps->items[at].duration_ns = saturating_subtract(main[at].time.end_ns, start_ns);
    }
    return true;
}

void xla_runs_free(struct xla_runs *runs)
{
    free(runs->all.items);
    map_free(&runs->positions);
    *runs = (struct xla_runs){0};
}
