#include "analysis/views.h"

const char *view_name(enum view view)
{
    static const char *const names[VIEWS] = {"phase", "line", "function"};
    return names[view];
}

bool selection_has(const struct selection *selection, const struct slice *slice)
{
    bool has_cause = selection->cause == CAUSE_CPU
                         ? slice->state == THREAD_AWAITS_CPU && slice->phase != PHASE_XLA
                         : slice->cause == selection->cause;
    return (!selection->has_cause || has_cause) &&
           (!selection->step || slice->step == selection->step) &&
           (selection->line_key == 0 || frame_on_line(slice->stack, selection->line_key, NULL));
}

int64_t selection_time_ns(const struct selection *selection, const struct model *model)
{
    int64_t time_ns = 0;
    for (size_t at = 0; at < model->slices.count; at++)
        if (selection_has(selection, &model->slices.items[at]))
            time_ns = saturating_add(time_ns, model->slices.items[at].time_ns);
    return time_ns;
}

static struct view_row *view_row(struct view_table *table, uint64_t key, const struct frame *frame)
{
    uint64_t position = map_get(&table->positions, key);
    if (position != 0)
        return &table->rows.items[position - 1];
    struct view_row *row = ARRAY_PUSH(&table->rows);
    if (row)
        *row = (struct view_row){key, .frame = frame};
    table->has_failed |= !row || !map_put(&table->positions, key, table->rows.count);
    return row;
}

struct view_row *view_add_time(struct view_table *table, uint64_t key, const struct frame *frame,
                               int64_t time_ns)
{
    struct view_row *row = view_row(table, key, frame);
    if (row)
        row->time_ns = saturating_add(row->time_ns, time_ns);
    return row;
}

static void add_time(struct view_table *table, struct view_row *row, const struct slice *slice)
{
    table->total_ns = saturating_add(table->total_ns, slice->time_ns);
    if (!row)
        return;
    row->time_ns = saturating_add(row->time_ns, slice->time_ns);
    row->pieces++;
    row->states_ns[slice->state] = saturating_add(row->states_ns[slice->state], slice->time_ns);
    if (slice->phase == PHASE_XLA && slice->state == THREAD_AWAITS_LOCK)
        row->xla_ns = saturating_add(row->xla_ns, slice->time_ns);
    if (slice->is_python)
        row->python_ns = saturating_add(row->python_ns, slice->time_ns);
    if (slice->time_ns > row->stack_ns) {
        row->stack = slice->stack;
        row->stack_ns = slice->time_ns;
    }
}

static struct view_row *row_of_line(struct view_table *table, const struct frame *stack)
{
    return stack && stack->shown ? view_row(table, stack->shown->line_key, stack->shown) : NULL;
}

void view_add_runs(struct view_table *table, const struct thread *thread, const interval_set *times,
                   bool (*keeps)(const struct stack_run *run))
{
    for (size_t at = 0; at < thread->runs.count; at++) {
        const struct stack_run *run = &thread->runs.items[at];
        struct slice slice = {.stack = run->stack,
                              .state = run->state,
                              .time_ns = intervals_length_within(times, run->time)};
        if (slice.time_ns > 0 && (!keeps || keeps(run)))
            add_time(table, row_of_line(table, run->stack), &slice);
    }
}

void view_add(struct view_table *table, enum view view, const struct model *model,
              const struct selection *selection)
{
    for (enum phase phase = 0; view == VIEW_PHASE && phase < PHASES; phase++)
        if (view_row(table, phase, NULL))
            table->rows.items[phase].phase = phase;
    for (size_t at = 0; at < model->slices.count && !table->has_failed; at++) {
        const struct slice *slice = &model->slices.items[at];
        if (selection_has(selection, slice))
            add_time(table,
                     view == VIEW_PHASE ? &table->rows.items[slice->phase]
                                        : row_of_line(table, slice->stack),
                     slice);
    }
}

static int longest_first(const void *left, const void *right)
{
    const struct view_row *one = left;
    const struct view_row *other = right;
    int order = compare_integers(other->time_ns, one->time_ns);
    return order != 0 ? order : (one->key > other->key) - (one->key < other->key);
}

static void sort_rows(struct view_table *table)
{
    if (table->rows.count > 0)
        qsort(table->rows.items, table->rows.count, sizeof *table->rows.items, longest_first);
}

static void join_functions(struct view_table *lines)
{
    struct view_table functions = {.total_ns = lines->total_ns, .has_failed = lines->has_failed};
    ARRAY_EACH (line, &lines->rows) {
        struct view_row *row = view_row(&functions, line->frame->function_key, line->frame);
        if (!row)
            break;
        row->time_ns = saturating_add(row->time_ns, line->time_ns);
        row->python_ns = saturating_add(row->python_ns, line->python_ns);
        row->xla_ns = saturating_add(row->xla_ns, line->xla_ns);
        for (size_t state = 0; state < THREAD_STATES; state++)
            row->states_ns[state] = saturating_add(row->states_ns[state], line->states_ns[state]);
    }
    view_free(lines);
    *lines = functions;
    sort_rows(lines);
}

/* Only an XLA job has that phase. */
static void drop_unused_xla_row(struct view_table *table)
{
    struct view_row *rows = table->rows.items;
    if (table->rows.count < PHASES || rows[PHASE_XLA].time_ns > 0)
        return;
    table->rows.count--;
    memmove(&rows[PHASE_XLA], &rows[PHASE_XLA + 1], (table->rows.count - PHASE_XLA) * sizeof *rows);
}

void view_finish(struct view_table *table, enum view view)
{
    if (view == VIEW_PHASE)
        drop_unused_xla_row(table);
    else
        sort_rows(table);
    if (view == VIEW_FUNCTION)
        join_functions(table);
}

void view_free(struct view_table *table)
{
    free(table->rows.items);
    map_free(&table->positions);
    *table = (struct view_table){0};
}

struct view_table view_of(const struct model *model, enum view view)
{
    struct view_table table = {0};
    view_add(&table, view, model, &(struct selection){0});
    view_finish(&table, view);
    return table;
}

struct view_row view_take_top(struct view_table *table)
{
    sort_rows(table);
    struct view_row top = table->rows.count > 0 ? table->rows.items[0] : (struct view_row){0};
    view_free(table);
    return top;
}

enum thread_state view_row_state(const struct view_row *row)
{
    enum thread_state longest = THREAD_RUNS;
    for (enum thread_state state = THREAD_RUNS; state < THREAD_STATES; state++)
        if (row->states_ns[state] > row->states_ns[longest])
            longest = state;
    return longest;
}
