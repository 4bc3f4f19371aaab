#include "analysis/views.h"

bool selection_has(const struct selection *selection, const struct slice *slice)
{
    bool has_cause = selection->cause == CAUSE_CPU
                         ? slice->state == THREAD_AWAITS_CPU && slice->phase != PHASE_XLA
                         : slice->cause == selection->cause;
    return (!selection->has_cause || has_cause) &&
           (selection->overheads == 0 || selection->overheads & 1U << slice->overhead) &&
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
    /* A GPU's backward pass runs on autograd's own thread. */
    if (slice->state == THREAD_AWAITS_LOCK && slice->stack &&
        slice->stack->context == CONTEXT_BACKWARD && !slice->stack->is_autograd_callback)
        row->autograd_ns = saturating_add(row->autograd_ns, slice->time_ns);
    if (slice->is_python)
        row->python_ns = saturating_add(row->python_ns, slice->time_ns);
    if (slice->time_ns > row->stack_ns) {
        row->stack = slice->stack;
        row->stack_ns = slice->time_ns;
    }
}

static struct view_row *row_of_line(struct view_table *table, const struct frame *stack)
{
    return stack && stack->shown ? view_add_time(table, stack->shown->line_key, stack->shown, 0)
                                 : NULL;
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
    if (view > VIEW_FUNCTION) {
        const struct view_table *own = &model->views[view == VIEW_IDLE ? VIEW_GAP : view];
        ARRAY_EACH (row, &own->rows)
            if (view != VIEW_MEMORY || memory_row_counts(row))
                view_absorb(table, row->key, row);
        add_to(&table->total_ns, own->total_ns);
        return;
    }
    for (enum phase phase = 0; view == VIEW_PHASE && phase < PHASES; phase++) {
        struct view_row *row = view_add_time(table, phase, NULL, 0);
        if (!row)
            return;
        row->phase = phase;
        row->name = text_of(phase_name(phase));
        add_to(&row->figures[FIGURE_DEVICE_NS], model->gpu.phases_ns[phase]);
    }
    for (size_t at = 0; at < model->slices.count && !table->has_failed; at++) {
        const struct slice *slice = &model->slices.items[at];
        if (!selection_has(selection, slice))
            continue;
        struct view_row *row = view == VIEW_PHASE ? &table->rows.items[slice->phase]
                                                  : row_of_line(table, slice->stack);
        add_time(table, row, slice);
        if (row)
            row->lacks_operators |= !model->has_operators;
    }
}

/* Lines into functions, or gaps into causes. Each keeps the details of its longest part. */
static void join_rows(struct view_table *parts, enum view view)
{
    struct view_table joined = {.total_ns = parts->total_ns, .has_failed = parts->has_failed};
    ARRAY_EACH (part, &parts->rows) {
        uint64_t key = view == VIEW_IDLE ? hash_text(part->name) : part->frame->function_key;
        part->figures[FIGURE_SITE_NS] = map_get(&joined.positions, key) == 0 ? part->time_ns : 0;
        view_absorb(&joined, key, part);
    }
    view_free(parts);
    *parts = joined;
    view_sort(parts);
}

/* Only some jobs have XLA's phase, or a framework's. */
static void drop_unused_phases(struct view_table *table)
{
    size_t kept = 0;
    ARRAY_EACH (row, &table->rows)
        if ((row->phase != PHASE_XLA && !phase_is_frameworks(row->phase)) || row->time_ns > 0 ||
            row->figures[FIGURE_DEVICE_NS] > 0)
            table->rows.items[kept++] = *row;
    table->rows.count = kept;
}

void view_finish(struct view_table *table, enum view view)
{
    if (view == VIEW_PHASE)
        drop_unused_phases(table);
    else
        view_sort(table);
    if (view == VIEW_FUNCTION || view == VIEW_IDLE)
        join_rows(table, view);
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
    view_sort(table);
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
