#include "analysis/operator_view.h"

static int64_t time_at_rate(int64_t amount, double per_second)
{
    return per_second > 0 ? (int64_t)MIN((double)amount / per_second * SECOND + 0.5, 0x1p62) : 0;
}

void row_add_demand(struct view_row *row, const struct linked_spans *linked,
                    const struct span_cost *costs, uint32_t span, const struct device_peak *peak)
{
    const struct demand *demand = &linked_label(linked, span)->demand;
    int64_t device_ns = costs[span].total_device_ns;
    int64_t *figures = row->figures;
    add_to(&figures[FIGURE_FLOPS], demand->flops);
    add_to(&figures[FIGURE_BYTES], demand->bytes);
    add_to(&figures[FIGURE_RATED_NS],
           device_ns > 0 ? device_ns : interval_length(linked->spans.all.items[span].time));
    if (device_ns == 0)
        return;
    add_to(&figures[FIGURE_PEAK_FLOPS_NS],
           time_at_rate(demand->flops, peak->flops[demand->precision]));
    add_to(&figures[FIGURE_PEAK_BYTES_NS], time_at_rate(demand->bytes, peak->bytes));
}

static struct view_row *row_of(struct view_table *view, const struct label *label)
{
    uint64_t key = hash_add(hash_add(label->name_key, label->kind),
                            label->shapes->length > 0 ? (int64_t)hash_text(*label->shapes) : 0);
    struct view_row *row = view_add_time(view, key, NULL, 0);
    if (row && !row->name.bytes) {
        row->name = *label->name;
        row->details[DETAIL_KIND] = text_of(call_kind_name(label->kind));
        row->details[DETAIL_SHAPES] = *label->shapes;
    }
    return row;
}

/* A call inside another of its name is a part of that one's total. */
static bool is_outermost(const struct linked_spans *linked, uint32_t span)
{
    const struct label *own = linked_label(linked, span);
    EACH_ANCESTOR(at, &linked->spans, linked->spans.parents[span])
    if (linked_label(linked, at)->name == own->name &&
        linked_label(linked, at)->shapes == own->shapes)
        return false;
    return true;
}

static void add_spans(struct view_table *view, const struct linked_spans *linked,
                      const struct span_cost *costs, const struct device_peak *peak)
{
    for (uint32_t at = 0; at < linked->spans.all.count; at++) {
        struct view_row *row = costs[at].total_device_ns > 0 || costs[at].has_demand
                                   ? row_of(view, linked_label(linked, at))
                                   : NULL;
        if (!row)
            continue;
        add_to(&row->figures[FIGURE_DEVICE_NS], costs[at].device_ns);
        if (is_outermost(linked, at))
            add_to(&row->figures[FIGURE_TOTAL_DEVICE_NS], costs[at].total_device_ns);
        if (costs[at].has_demand)
            row_add_demand(row, linked, costs, at, peak);
    }
}

int operator_view_fill(struct view_table *view, const struct linked_spans *linked,
                       const struct span_cost *costs, const struct device_peak *peak)
{
    ARRAY_EACH (label, &linked->labels->all) {
        struct view_row *row =
            label->calls > 0 && label->kind != CALL_DEVICE_WORK ? row_of(view, label) : NULL;
        if (!row)
            continue;
        add_to(&row->figures[FIGURE_CALLS], label->calls);
        add_to(&row->figures[FIGURE_SELF_NS], label->self_ns);
        add_to(&row->figures[FIGURE_TOTAL_NS], label->total_ns);
    }
    add_spans(view, linked, costs, peak);
    ARRAY_EACH (work, &linked->work.all) {
        struct view_row *row = work->launch == NO_SPAN ? view_add_time(view, 0, NULL, 0) : NULL;
        if (!row)
            continue;
        row->name = TEXT(UNLAUNCHED_NAME);
        row->figures[FIGURE_CALLS]++;
        add_to(&row->figures[FIGURE_DEVICE_NS], interval_length(work->time));
        row->figures[FIGURE_TOTAL_DEVICE_NS] = row->figures[FIGURE_DEVICE_NS];
    }
    ARRAY_EACH (row, &view->rows) {
        row->time_ns = row->figures[linked->work.all.count > 0 ? FIGURE_DEVICE_NS : FIGURE_SELF_NS];
        add_to(&view->total_ns, row->time_ns);
        /* A convolution has the arithmetic, and an operator inside it the kernels. Both are shown.
         */
        if (row->figures[FIGURE_FLOPS] > 0)
            row->time_ns = MAX(row->time_ns, row->figures[FIGURE_TOTAL_DEVICE_NS]);
    }
    return view->has_failed ? -ENOMEM : 0;
}
