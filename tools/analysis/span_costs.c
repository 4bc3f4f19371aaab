#include "analysis/span_costs.h"

static uint32_t demand_around(const struct linked_spans *linked, const struct span_cost *costs,
                              uint32_t span)
{
    EACH_ANCESTOR(at, &linked->spans, linked->spans.parents[span])
    if (costs[at].has_demand)
        return at;
    return NO_SPAN;
}

/* Autocast and dispatch modes call an operator again, and only that call does the arithmetic. But
 * a product inside a convolution is a part of it. */
static void count_demands_once(const struct linked_spans *linked, struct span_cost *costs)
{
    for (uint32_t at = 0; at < linked->spans.all.count; at++) {
        const struct label *label = linked_label(linked, at);
        if (label->demand.flops == 0 || span_list_row(&linked->spans, at)->layer != LAYER_CALLS)
            continue;
        uint32_t around = demand_around(linked, costs, at);
        costs[at].has_demand =
            around == NO_SPAN || linked_label(linked, around)->name == label->name;
        if (around != NO_SPAN && costs[at].has_demand)
            costs[around].has_demand = false;
    }
}

struct span_cost *span_costs_find(const struct linked_spans *linked)
{
    const struct span_list *spans = &linked->spans;
    struct span_cost *costs = calloc(spans->all.count + 1, sizeof *costs);
    if (!costs)
        return NULL;
    ARRAY_EACH (work, &linked->work.all) {
        uint32_t origin = work_origin(work, spans, linked->labels);
        if (origin == NO_SPAN)
            continue;
        add_to(&costs[origin].device_ns, interval_length(work->time));
        add_to(&costs[work->launch].total_device_ns, interval_length(work->time));
    }
    for (size_t at = spans->all.count; at-- > 0;)
        if (spans->parents[at] != NO_SPAN)
            add_to(&costs[spans->parents[at]].total_device_ns, costs[at].total_device_ns);
    count_demands_once(linked, costs);
    return costs;
}
