#include "analysis/extra_time.h"

/* The line where such time goes by is not where it comes from. */
static bool has_own_line(enum cause cause)
{
    return cause == CAUSE_OPERATORS || cause == CAUSE_PYTHON || cause == CAUSE_WAIT;
}

static void add_row(struct view_table *work, const struct slice *slice, const struct frame *frame)
{
    struct view_row *row = view_add_time(work, hash_add(frame ? frame->line_key : 0, slice->cause),
                                         frame, slice->time_ns);
    if (!row)
        return;
    row->cause = slice->cause;
    if (slice->time_ns > row->stack_ns) {
        row->stack = slice->stack;
        row->stack_ns = slice->time_ns;
    }
}

/* Data has a row as a whole, and one for each line that loads it in the training thread. */
static void add_work(struct view_table *work, const struct slice *slice, const struct frame *frame)
{
    add_row(work, slice, has_own_line(slice->cause) ? frame : NULL);
    if (slice->cause == CAUSE_DATA && frame && slice->stack->is_fetching)
        add_row(work, slice, frame);
}

static const struct frame *stack_at(const struct thread *thread, int64_t time_ns)
{
    size_t at = thread ? thread_run_after(thread, time_ns) : 0;
    return thread && at < thread->runs.count ? thread->runs.items[at].stack : NULL;
}

void baseline_add(struct baseline *baseline, const struct model *model, int64_t longest_ns,
                  const struct step_time *slow)
{
    /* The slow step's first and last samples reach a little into its neighbours. */
    const struct frame *first = slow ? stack_at(model->training, slow->start_ns) : NULL;
    const struct frame *final = slow ? stack_at(model->training, step_interval(slow).end_ns) : NULL;
    const struct step_time *last = NULL;
    for (size_t at = 0; at < model->slices.count; at++) {
        const struct slice *slice = &model->slices.items[at];
        if (slice->step->duration_ns > longest_ns)
            continue;
        baseline->steps += slice->step != last;
        last = slice->step;
        add_work(&baseline->work, slice, slice->stack ? slice->stack->shown : NULL);
        if (slice->stack == first || slice->stack == final)
            continue;
        for (const struct frame *frame = slice->stack; frame; frame = frame->caller)
            if (frame->is_users)
                map_put(&baseline->lines, frame->line_key, 1);
    }
}

void baseline_free(struct baseline *baseline)
{
    view_free(&baseline->work);
    map_free(&baseline->lines);
}

/* An evaluation runs the model's usual lines. What is new is the line that calls them. */
static const struct frame *new_or_shown(const struct baseline *baseline, const struct frame *stack)
{
    for (const struct frame *frame = stack; frame; frame = frame->caller)
        if (frame->is_users && map_get(&baseline->lines, frame->line_key) == 0)
            return frame;
    return stack ? stack->shown : NULL;
}

struct extra_time baseline_compare(const struct baseline *baseline, const struct model *model,
                                   const struct step_time *step, size_t steps)
{
    struct view_table work = {0};
    for (size_t at = 0; at < model->slices.count; at++) {
        const struct slice *slice = &model->slices.items[at];
        if ((!step || slice->step == step) && slice->cause != CAUSE_COLLECTIVE)
            add_work(&work, slice, new_or_shown(baseline, slice->stack));
    }
    struct extra_time most = {.cause = CAUSE_UNKNOWN};
    struct extra_time loading = most;
    for (size_t at = 0; baseline->steps > 0 && at < work.rows.count; at++) {
        const struct view_row *row = &work.rows.items[at];
        uint64_t usual = map_get(&baseline->work.positions, row->key);
        int64_t usual_ns =
            usual ? baseline->work.rows.items[usual - 1].time_ns / (int64_t)baseline->steps : 0;
        int64_t extra_ns = row->time_ns / (int64_t)MAX(steps, 1) - usual_ns;
        struct extra_time *best = row->cause == CAUSE_DATA && row->frame ? &loading : &most;
        if (extra_ns > best->time_ns)
            *best = (struct extra_time){row->cause, row->frame, extra_ns};
    }
    if (most.cause == CAUSE_DATA && loading.time_ns > most.time_ns / 2)
        most.frame = loading.frame;
    view_free(&work);
    return most;
}

const char *cause_text(enum cause cause, bool has_line, bool has_operators)
{
    static const char *const texts[CAUSES] = {[CAUSE_OPERATORS] = "in operators",
                                              [CAUSE_PYTHON] = "in Python",
                                              [CAUSE_WAIT] = "waiting",
                                              [CAUSE_DATA] = "waiting for data",
                                              [CAUSE_GIL] = "waiting for the GIL",
                                              [CAUSE_GC] = "collecting garbage",
                                              [CAUSE_CPU] = "waiting for a CPU",
                                              [CAUSE_COMPILE] = "compiling",
                                              [CAUSE_SYNC] = "waiting for XLA"};
    return cause == CAUSE_PYTHON && !has_operators ? "running"
           : cause == CAUSE_DATA && has_line       ? "loading data"
                                                   : texts[cause];
}
