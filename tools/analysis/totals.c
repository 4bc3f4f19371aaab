#include "analysis/totals.h"

struct operator_total *totals_group(struct total_list *list, const struct call *call,
                                    const struct text *stack)
{
    const void *const strings[] = {call->name, call->shapes, stack, call->module};
    uint64_t key = call->kind;
    for (size_t at = 0; at < COUNT_OF(strings); at++)
        key = (key ^ key >> 32 ^ (uintptr_t)strings[at]) * UINT64_C(0x9e3779b97f4a7c15);
    for (uint64_t position; (position = map_get(&list->positions, key)) != 0; key++) {
        struct operator_total *total = &list->items[position - 1];
        if (total->kind == call->kind && total->name == call->name &&
            total->shapes == call->shapes && total->stack == stack && total->module == call->module)
            return total;
    }
    struct operator_total *total = ARRAY_PUSH(list);
    if (!total)
        return NULL;
    *total = (struct operator_total){call->kind, call->name,   call->shapes,
                                     stack,      call->module, .first_ns = NEVER};
    return map_put(&list->positions, key, list->count) ? total : NULL;
}

int totals_absorb(struct total_list *list, struct string_table *strings,
                  const struct total_list *more)
{
    for (size_t at = 0; at < more->count; at++) {
        const struct operator_total *part = &more->items[at];
        struct call call = {.kind = part->kind,
                            .name = string_table_intern(strings, *part->name),
                            .shapes = string_table_intern(strings, *part->shapes)};
        if (part->module && !(call.module = string_table_intern(strings, *part->module)))
            return -ENOMEM;
        const struct text *stack = string_table_intern(strings, *part->stack);
        struct operator_total *total =
            call.name && call.shapes && stack ? totals_group(list, &call, stack) : NULL;
        if (!total)
            return -ENOMEM;
        total->work_class = part->work_class;
        total->calls += part->calls;
        add_to(&total->launch_delay_ns, part->launch_delay_ns);
        total->flops = saturating_add(total->flops, part->flops);
        cost_add(&total->total, part->total);
        cost_add(&total->self, part->self);
    }
    return 0;
}

static int64_t figure_of(const struct operator_total *total, enum total_order order)
{
    switch (order) {
    case BY_SELF_TIME:
        return total->self.time_ns;
    case BY_TOTAL_TIME:
        return total->total.time_ns;
    case BY_CALLS:
        return total->calls;
    case BY_MEAN_TIME:
        return total_mean_ns(total);
    default:
        return 0;
    }
}

int compare_texts(const struct text *one, const struct text *other)
{
    int order = memcmp(one->bytes, other->bytes, MIN(one->length, other->length));
    return order != 0 ? order : compare_integers((int64_t)one->length, (int64_t)other->length);
}

static int in_order(const void *left, const void *right, void *context)
{
    const struct operator_total *one = left;
    const struct operator_total *other = right;
    enum total_order by = *(enum total_order *)context;
    int order = compare_integers(figure_of(other, by), figure_of(one, by));
    if (order == 0)
        order = compare_texts(one->name, other->name);
    if (order == 0 && one->module && other->module)
        order = compare_texts(one->module, other->module);
    return order != 0 ? order : compare_texts(one->shapes, other->shapes);
}

void totals_sort(struct total_list *list, enum total_order order)
{
    if (list->count > 0)
        qsort_r(list->items, list->count, sizeof *list->items, in_order, &order);
}

void totals_keep(struct total_list *list, bool (*is_wanted)(const void *context, struct text name),
                 const void *context)
{
    size_t kept = 0;
    for (size_t at = 0; at < list->count; at++)
        if (is_wanted(context, *list->items[at].name))
            list->items[kept++] = list->items[at];
    list->count = kept;
}

void totals_free(struct total_list *list)
{
    free(list->items);
    map_free(&list->positions);
    *list = (struct total_list){0};
}
