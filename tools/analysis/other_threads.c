#include "analysis/other_threads.h"

/* A suspect must account for this much of the waits. */
#define MIN_SHARE 0.5
#define MIN_WAKING_SHARE 0.7
/* On a busy machine, a long wait can end this much after the thread that ended it has run. */
#define WAKING_DELAY_NS (4 * MILLISECOND)

typedef bool run_test(const struct stack_run *run);

/* The training thread's runs that pass the test, in the selection's steps and on its line. They are
 * cut to those steps, since the last may go on long after them, as in a hang. */
static interval_set find_waits(const struct model *model, const struct selection *selection,
                               run_test *is_wait)
{
    interval_set steps = {0};
    interval_set waits = {0};
    for (size_t at = 0; at < model->slices.count; at++)
        if (selection_has(selection, &model->slices.items[at]))
            intervals_add(&steps, step_interval(model->slices.items[at].step));
    intervals_merge(&steps);
    for (size_t at = 0; model->training && at < model->training->runs.count; at++) {
        const struct stack_run *run = &model->training->runs.items[at];
        if (!is_wait(run) ||
            (selection->line_key != 0 && !frame_on_line(run->stack, selection->line_key, NULL)))
            continue;
        for (size_t step = intervals_first_after(&steps, run->time.start_ns);
             step < steps.count && steps.items[step].start_ns < run->time.end_ns; step++)
            intervals_add(&waits, interval_common(run->time, steps.items[step]));
    }
    intervals_merge(&waits);
    free(steps.items);
    return waits;
}

static const struct thread *thread_of_stack(const struct model *model, const struct frame *stack)
{
    while (stack && stack->caller)
        stack = stack->caller;
    for (size_t at = 0; stack && at < model->threads.all.count; at++)
        if (model->threads.all.items[at].root == stack)
            return &model->threads.all.items[at];
    return NULL;
}

enum scope { IN_PROCESS = 1, IN_WORKERS = 2 };

static bool is_in_scope(const struct model *model, const struct thread *thread, unsigned scope)
{
    return thread != model->training &&
           scope & (thread->pid == model->training->pid ? IN_PROCESS : IN_WORKERS);
}

static struct suspect busiest_line(const struct model *model, const struct selection *selection,
                                   run_test *is_wait, unsigned scope, run_test *is_cause)
{
    interval_set waits = find_waits(model, selection, is_wait);
    struct view_table lines = {0};
    for (size_t at = 0; waits.count > 0 && at < model->threads.all.count; at++)
        if (is_in_scope(model, &model->threads.all.items[at], scope))
            view_add_runs(&lines, &model->threads.all.items[at], &waits, is_cause);
    struct suspect suspect = {.waits_ns = intervals_length(&waits)};
    bool explains_it = share_of(lines.total_ns, suspect.waits_ns) >= MIN_SHARE;
    suspect.line = view_take_top(&lines);
    suspect.thread = explains_it ? thread_of_stack(model, suspect.line.stack) : NULL;
    free(waits.items);
    return suspect;
}

static bool awaits_gil(const struct stack_run *run)
{
    return run->state == THREAD_AWAITS_GIL;
}

static bool holds_gil(const struct stack_run *run)
{
    return run->holds_gil;
}

struct suspect suspect_of_gil(const struct model *model, const struct selection *selection)
{
    return busiest_line(model, selection, awaits_gil, IN_PROCESS, holds_gil);
}

static bool awaits_cpu(const struct stack_run *run)
{
    return run->state == THREAD_AWAITS_CPU;
}

static bool runs(const struct stack_run *run)
{
    return run->state == THREAD_RUNS;
}

struct suspect suspect_of_cpu(const struct model *model, const struct selection *selection)
{
    return busiest_line(model, selection, awaits_cpu, IN_PROCESS | IN_WORKERS, runs);
}

bool stack_awaits_workers(const struct frame *stack)
{
    return stack->awaits_result && !stack->is_fetching;
}

static bool awaits_workers(const struct stack_run *run)
{
    return stack_awaits_workers(run->stack);
}

static bool makes_batch(const struct stack_run *run)
{
    return run->stack->is_fetching;
}

struct suspect suspect_of_data(const struct model *model, const struct selection *selection)
{
    return busiest_line(model, selection, awaits_workers, IN_WORKERS, makes_batch);
}

static bool is_blocked(const struct stack_run *run)
{
    return thread_state_is_blocked(run->state);
}

/* One that waits for others in its turn is only passing their work on. */
static bool does_users_work(const struct stack_run *run)
{
    return frame_shows_users_code(run->stack) && !(is_blocked(run) && run->stack->awaits_result);
}

static bool has_run_near(const struct thread *thread, int64_t time_ns, int64_t margin_ns)
{
    size_t at = thread_run_after(thread, saturating_subtract(time_ns, margin_ns));
    if (at == thread->runs.count)
        return false;
    const struct stack_run *run = &thread->runs.items[at];
    int64_t until_ns = saturating_add(time_ns, margin_ns);
    return run->time.start_ns < until_ns &&
           (!is_blocked(run) || (run->time.end_ns < until_ns && at + 1 < thread->runs.count));
}

struct candidate {
    const struct thread *thread;
    struct view_row line;
};

/* Any of a pool's threads may be the one that ends a wait, so those on one line count as one. */
static double share_ended_by(const struct candidate *all, size_t count, uint64_t line_key,
                             const interval_set *waits, int64_t margin_ns)
{
    int64_t ended_ns = 0;
    ARRAY_EACH (wait, waits) {
        bool has_run = false;
        for (size_t at = 0; at < count && !has_run; at++)
            has_run = all[at].line.key == line_key &&
                      has_run_near(all[at].thread, wait->end_ns, margin_ns);
        ended_ns += has_run ? interval_length(*wait) : 0;
    }
    return share_of(ended_ns, intervals_length(waits));
}

/* It wakes so often that it would be near the end of any wait. The mean counts, since one late
 * sample makes one sleep look long. */
static bool polls(const struct candidate *candidate, int64_t margin_ns)
{
    return thread_state_is_blocked(view_row_state(&candidate->line)) &&
           candidate->line.time_ns / candidate->line.pieces / 4 < margin_ns &&
           !candidate->line.stack->is_fetching;
}

/* Only a suspect without a rival is named. */
static const struct candidate *choose(const struct candidate *all, size_t count,
                                      const interval_set *waits, int64_t margin_ns,
                                      bool spares_pollers)
{
    const struct candidate *chosen = NULL;
    for (size_t at = 0; at < count; at++) {
        const struct candidate *one = &all[at];
        if ((chosen && chosen->line.key == one->line.key) ||
            (spares_pollers && polls(one, margin_ns)) ||
            share_ended_by(all, count, one->line.key, waits, margin_ns) < MIN_WAKING_SHARE)
            continue;
        if (chosen && chosen->line.frame->function_key != one->line.frame->function_key)
            return NULL;
        chosen = chosen ? chosen : one;
    }
    return chosen;
}

struct suspect suspect_of_wait(const struct model *model, const struct selection *selection)
{
    enum { MAX_CANDIDATES = 256 };
    const struct threads *threads = &model->threads;
    interval_set waits = find_waits(model, selection, is_blocked);
    struct suspect suspect = {.waits_ns = intervals_length(&waits)};
    ARRAY(struct candidate) all = {0};
    bool awaits_result = false;
    for (size_t at = 0; waits.count > 0 && at < threads->all.count && all.count < MAX_CANDIDATES;
         at++) {
        const struct thread *thread = &threads->all.items[at];
        struct view_table lines = {0};
        view_add_runs(&lines, thread, &waits, thread == model->training ? NULL : does_users_work);
        bool is_busy = share_of(lines.total_ns, suspect.waits_ns) >= MIN_SHARE / 2;
        struct candidate found = {thread, view_take_top(&lines)};
        if (thread == model->training)
            awaits_result = found.line.stack && found.line.stack->awaits_result;
        else if (is_busy && found.line.frame && ARRAY_PUSH(&all))
            all.items[all.count - 1] = found;
    }
    int64_t margin_ns = threads->sampled_ns / MAX(threads->samples, 1);
    int64_t mean_wait_ns = suspect.waits_ns / (int64_t)MAX(waits.count, 1);
    margin_ns = MAX(saturating_add(margin_ns, margin_ns), MIN(mean_wait_ns / 100, WAKING_DELAY_NS));
    const struct candidate *chosen = choose(all.items, all.count, &waits, margin_ns, true);
    if (!chosen && awaits_result) /* somebody must be filling the queue */
        chosen = choose(all.items, all.count, &waits, margin_ns, false);
    if (chosen)
        suspect = (struct suspect){chosen->thread, chosen->line, suspect.waits_ns};
    free(all.items);
    free(waits.items);
    return suspect;
}
