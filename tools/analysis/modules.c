#include "analysis/modules.h"

#include "analysis/operator_view.h"

static bool is_backward_node(const struct span_list *spans, uint32_t scope)
{
    return spans->all.items[scope].link != SCOPE_MODULE;
}

static bool is_in_backward(const struct span_list *spans, uint32_t scope)
{
    EACH_ANCESTOR(at, spans, scope)
    if (is_backward_node(spans, at))
        return true;
    return false;
}

/* The innermost module's call or backward node, or NO_SPAN. */
static uint32_t scope_at(struct span_list *spans, const struct span_row *row, int64_t time_ns)
{
    return span_list_at(spans, row_table_find(&spans->rows, row->pid, row->tid, LAYER_MODULES),
                        time_ns, &(struct interval){0});
}

static struct text name_of_scope(const struct linked_spans *linked, uint32_t scope)
{
    const struct label *label = scope != NO_SPAN ? linked_label(linked, scope) : NULL;
    return label && label->kind == CALL_PYTHON ? text_from(*label->name, strlen(MODULE_PREFIX))
                                               : TEXT("");
}

struct text module_at(struct linked_spans *linked, const struct span_row *row, int64_t time_ns)
{
    return name_of_scope(linked, scope_at(&linked->spans, row, time_ns));
}

static int by_start(const void *left, const void *right, void *spans)
{
    const struct span *all = ((const struct span_list *)spans)->all.items;
    uint32_t one = *(const uint32_t *)left;
    uint32_t other = *(const uint32_t *)right;
    int order = compare_integers(all[one].time.start_ns, all[other].time.start_ns);
    return order != 0 ? order : compare_integers(one, other);
}

/* Each thread counts its own sequence numbers. What is recomputed inside a backward pass has its
 * nodes run inside that pass too, which tells the two counts apart. */
static bool follow(struct span_list *spans, struct map *makers, uint32_t span)
{
    struct span *all = spans->all.items;
    const struct span_row *row = span_list_row(spans, span);
    uint32_t scope = scope_at(spans, row, all[span].time.start_ns);
    uint64_t key = hash_add((uint64_t)row->pid, llabs(all[span].link));
    if (all[span].link > 0) {
        key += is_in_backward(spans, scope);
        if (scope == NO_SPAN)
            map_remove(makers, key);
        return scope == NO_SPAN || map_put(makers, key, all[scope].label + UINT64_C(1));
    }
    if (scope == NO_SPAN || !is_backward_node(spans, scope))
        return true;
    uint32_t outer = spans->parents[scope];
    if (all[scope].link != SCOPE_NODE || outer == NO_SPAN || all[outer].link != SCOPE_AROUND_NODE)
        outer = scope;
    uint64_t maker = map_get(makers, key + is_in_backward(spans, spans->parents[outer]));
    if (maker != 0)
        all[scope].label = all[outer].label = (uint32_t)(maker - 1);
    return true;
}

int modules_follow_backward(struct linked_spans *linked)
{
    struct span_list *spans = &linked->spans;
    uint32_t *order = calloc(spans->all.count + 1, sizeof *order);
    if (!order)
        return -ENOMEM;
    size_t count = 0;
    for (uint32_t at = 0; at < spans->all.count; at++)
        if (span_list_row(spans, at)->layer == LAYER_SEQUENCES)
            order[count++] = at;
    qsort_r(order, count, sizeof *order, by_start, spans);
    struct map makers = {0}; /* from a sequence number to the label of a module, plus one */
    bool is_ok = true;
    for (size_t at = 0; is_ok && at < count; at++)
        is_ok = follow(spans, &makers, order[at]);
    map_free(&makers);
    free(order);
    return is_ok ? 0 : -ENOMEM;
}

static struct view_row *row_named(struct view_table *view, struct text name)
{
    struct view_row *row = view_add_time(view, hash_text(name), NULL, 0);
    if (row)
        row->name = name.length > 0 ? name : TEXT("(no module)");
    return row;
}

static void add_scope(struct view_table *view, const struct linked_spans *linked, uint32_t scope)
{
    const struct span_list *spans = &linked->spans;
    struct interval time = spans->all.items[scope].time;
    uint32_t parent = spans->parents[scope];
    struct text name = name_of_scope(linked, scope);
    struct text parent_name = name_of_scope(linked, parent);
    struct view_row *row = parent_name.length > 0 ? row_named(view, parent_name) : NULL;
    if (row)
        add_to(&row->figures[FIGURE_SELF_NS], -interval_length(time));
    if (name.length == 0 || !(row = row_named(view, name)))
        return;
    add_to(&row->figures[FIGURE_SELF_NS], interval_length(time));
    if (is_backward_node(spans, scope))
        return;
    row->figures[FIGURE_CALLS]++;
    if (!row->details[DETAIL_PARENT].bytes && parent != NO_SPAN &&
        !is_backward_node(spans, parent) && !text_equals(name, parent_name))
        row->details[DETAIL_PARENT] = parent_name;
}

static void add_work(struct view_table *view, struct linked_spans *linked, const struct work *work)
{
    struct view_row *row =
        row_named(view, work->launch == NO_SPAN
                            ? TEXT(UNLAUNCHED_NAME)
                            : module_at(linked, span_list_row(&linked->spans, work->launch),
                                        work->launched.start_ns));
    if (!row)
        return;
    add_to(&row->figures[FIGURE_DEVICE_NS], interval_length(work->time));
    if (work->phase == PHASE_BACKWARD)
        add_to(&row->figures[FIGURE_BACKWARD_NS], interval_length(work->time));
}

/* Gives each module's own figures to itself and to those around it. */
static bool add_up(struct view_table *view)
{
    static const enum figure from[] = {
        FIGURE_SELF_NS, FIGURE_DEVICE_NS, FIGURE_BACKWARD_NS,   FIGURE_FLOPS,
        FIGURE_BYTES,   FIGURE_RATED_NS,  FIGURE_PEAK_FLOPS_NS, FIGURE_PEAK_BYTES_NS};
    int64_t (*sums)[COUNT_OF(from)] = calloc(view->rows.count + 1, sizeof *sums);
    if (!sums)
        return false;
    for (size_t at = 0; at < view->rows.count; at++) {
        uint64_t position = at + 1;
        for (size_t depth = 0; position != 0 && depth < MAX_ANCESTORS; depth++) {
            for (size_t figure = 0; figure < COUNT_OF(from); figure++)
                add_to(&sums[position - 1][figure], view->rows.items[at].figures[from[figure]]);
            struct text parent = view->rows.items[position - 1].details[DETAIL_PARENT];
            position = parent.length > 0 ? map_get(&view->positions, hash_text(parent)) : 0;
            position = position == at + 1 ? 0 : position;
        }
    }
    for (size_t at = 0; at < view->rows.count; at++) {
        int64_t *figures = view->rows.items[at].figures;
        for (size_t figure = 2; figure < COUNT_OF(from); figure++)
            figures[from[figure]] = sums[at][figure];
        figures[FIGURE_TOTAL_NS] = sums[at][0];
        figures[FIGURE_TOTAL_DEVICE_NS] = sums[at][1];
    }
    free(sums);
    return true;
}

int module_view_fill(struct view_table *view, struct linked_spans *linked,
                     const struct span_cost *costs, const struct device_peak *peak)
{
    const struct span_list *spans = &linked->spans;
    for (uint32_t at = 0; at < spans->all.count; at++)
        if (span_list_row(spans, at)->layer == LAYER_MODULES)
            add_scope(view, linked, at);
    if (view->rows.count == 0)
        return view->has_failed ? -ENOMEM : 0;
    ARRAY_EACH (work, &linked->work.all)
        add_work(view, linked, work);
    for (uint32_t at = 0; at < spans->all.count; at++) {
        struct view_row *row = costs[at].has_demand
                                   ? row_named(view, module_at(linked, span_list_row(spans, at),
                                                               spans->all.items[at].time.start_ns))
                                   : NULL;
        if (row)
            row_add_demand(row, linked, costs, at, peak);
    }
    view->has_failed |= !add_up(view);
    bool has_work = linked->work.all.count > 0;
    ARRAY_EACH (row, &view->rows) {
        row->time_ns = row->figures[has_work ? FIGURE_TOTAL_DEVICE_NS : FIGURE_TOTAL_NS];
        add_to(&view->total_ns, row->figures[has_work ? FIGURE_DEVICE_NS : FIGURE_SELF_NS]);
    }
    return view->has_failed ? -ENOMEM : 0;
}
