#include "analysis/view_table.h"

static const char *view_name(enum view view)
{
    static const char *const names[VIEWS] = {"phase",  "line",          "function",   "operator",
                                             "module", "critical-path", "collective", "gap",
                                             "idle",   "memory"};
    return names[view];
}

enum view view_named(const char *name)
{
    enum view view = 0;
    while (view < VIEWS && strcmp(name, view_name(view)) != 0)
        view++;
    return view;
}

struct view_row *view_add_time(struct view_table *table, uint64_t key, const struct frame *frame,
                               int64_t time_ns)
{
    uint64_t position = map_get(&table->positions, key);
    struct view_row *row = position ? &table->rows.items[position - 1] : ARRAY_PUSH(&table->rows);
    if (position == 0 && row) {
        row->key = key;
        row->frame = frame;
        table->has_failed |= !map_put(&table->positions, key, table->rows.count);
    }
    if (row)
        add_to(&row->time_ns, time_ns);
    table->has_failed |= !row;
    return row;
}

struct view_row *view_absorb(struct view_table *table, uint64_t key, const struct view_row *more)
{
    size_t count = table->rows.count;
    struct view_row *row = view_add_time(table, key, NULL, more->time_ns);
    if (row && table->rows.count > count) {
        *row = *more;
        row->key = key;
    } else if (row) {
        row->lacks_operators |= more->lacks_operators;
        add_to(&row->python_ns, more->python_ns);
        add_to(&row->xla_ns, more->xla_ns);
        add_to(&row->autograd_ns, more->autograd_ns);
        for (size_t state = 0; state < THREAD_STATES; state++)
            add_to(&row->states_ns[state], more->states_ns[state]);
        for (size_t figure = 0; figure < FIGURES; figure++)
            add_to(&row->figures[figure], more->figures[figure]);
    }
    return row;
}

static int longest_first(const void *left, const void *right)
{
    const struct view_row *one = left;
    const struct view_row *other = right;
    int order = compare_integers(other->time_ns, one->time_ns);
    if (order == 0)
        order = compare_integers(other->figures[FIGURE_SELF_NS], one->figures[FIGURE_SELF_NS]);
    return order != 0 ? order : (one->key > other->key) - (one->key < other->key);
}

void view_sort(struct view_table *table)
{
    if (table->rows.count > 0)
        qsort(table->rows.items, table->rows.count, sizeof *table->rows.items, longest_first);
}

void view_free(struct view_table *table)
{
    free(table->rows.items);
    map_free(&table->positions);
    *table = (struct view_table){0};
}
