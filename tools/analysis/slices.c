#include "analysis/slices.h"

/* Between two operators, less than this is the cost of calling them. */
#define SHORT_GAP_NS (200 * MICROSECOND)

/* Sets of moments beyond the marks. */
enum { CLOSURE = MARKS, XLA_SETS, SETS = XLA_SETS + XLA_TIMES };

struct cutter {
    slice_list *slices;
    struct map positions; /* from a hash of a slice to its position plus one, within a step */
    const struct thread *thread;
    interval_set sets[SETS]; /* XLA's are borrowed */
    size_t set_count;
    size_t next[SETS]; /* of each set, the first interval that has not ended */
    size_t next_run;
    int64_t last_backward_ns;  /* when the step's last backward pass ends */
    enum phase operator_phase; /* that of the last operator */
};

struct moment {
    int64_t time_ns;
    int64_t until_ns;
    bool is_in[SETS];
    const struct stack_run *run; /* or NULL */
    enum context context;
    bool is_blocked;
    bool is_operator;
    bool is_dispatch; /* in a short gap between a framework's operators */
};

const char *phase_name(enum phase phase)
{
    static const char *const names[PHASES] = {"data",      "forward",    "backward",
                                              "optimizer", "collective", "compile",
                                              "xla",       "python",     "other"};
    return names[phase];
}

/* An optimizer that is given a closure runs the forward and backward passes inside its own span. */
static int split_off_closures(struct cutter *cutter)
{
    interval_set *updates = &cutter->sets[MARK_OPTIMIZER];
    const interval_set *backward = &cutter->sets[MARK_BACKWARD];
    ARRAY_EACH (update, updates) {
        size_t after = intervals_first_after(backward, update->end_ns);
        if (after == 0 || backward->items[after - 1].start_ns < update->start_ns)
            continue;
        struct interval closure = {update->start_ns, backward->items[after - 1].end_ns};
        if (intervals_add(&cutter->sets[CLOSURE], closure) != 0)
            return -ENOMEM;
        update->start_ns = closure.end_ns;
    }
    return 0;
}

/* Some of what holds the training thread up happens on the process's other threads. */
static int gather_sets(struct cutter *cutter, const struct threads *threads)
{
    int err = 0;
    for (size_t at = 0; at < threads->all.count; at++) {
        const struct thread *thread = &threads->all.items[at];
        for (size_t mark = 0; err == 0 && mark < MARKS; mark++) {
            bool is_shared = mark == MARK_BACKWARD || mark == MARK_COMMUNICATION || mark == MARK_GC;
            if (thread == cutter->thread || (is_shared && thread->pid == cutter->thread->pid))
                err = intervals_add_all(&cutter->sets[mark], &thread->marks[mark]);
        }
    }
    interval_set *operators = &cutter->sets[MARK_OPERATOR];
    if (err || intervals_add_all(operators, &cutter->sets[MARK_KERNEL_OPERATOR]) != 0 ||
        intervals_add_all(operators, &cutter->sets[MARK_BACKWARD]) != 0)
        return -ENOMEM;
    for (size_t mark = 0; mark < MARKS; mark++)
        intervals_merge(&cutter->sets[mark]);
    return split_off_closures(cutter);
}

static bool is_inside(struct moment *moment, struct interval interval)
{
    bool has_begun = interval.start_ns <= moment->time_ns;
    moment->until_ns = MIN(moment->until_ns, has_begun ? interval.end_ns : interval.start_ns);
    return has_begun;
}

static bool is_in_short_gap(const struct cutter *cutter, enum mark mark)
{
    const interval_set *set = &cutter->sets[mark];
    size_t next = cutter->next[mark];
    return next > 0 && next < set->count &&
           saturating_subtract(set->items[next].start_ns, set->items[next - 1].end_ns) <
               SHORT_GAP_NS;
}

static void look(struct cutter *cutter, struct moment *moment)
{
    for (size_t at = 0; at < cutter->set_count; at++) {
        const interval_set *set = &cutter->sets[at];
        size_t *next = &cutter->next[at];
        while (*next < set->count && set->items[*next].end_ns <= moment->time_ns)
            ++*next;
        moment->is_in[at] = *next < set->count && is_inside(moment, set->items[*next]);
    }
    const struct stack_run *runs = cutter->thread->runs.items;
    size_t count = cutter->thread->runs.count;
    while (cutter->next_run < count && runs[cutter->next_run].time.end_ns <= moment->time_ns)
        cutter->next_run++;
    if (cutter->next_run < count && is_inside(moment, runs[cutter->next_run].time))
        moment->run = &runs[cutter->next_run];
}

static void interpret(const struct cutter *cutter, struct moment *moment)
{
    const struct frame *stack = moment->run ? moment->run->stack : NULL;
    moment->context = stack ? stack->context : CONTEXT_NONE;
    if (moment->context == CONTEXT_OPTIMIZER && moment->is_in[CLOSURE] &&
        !text_contains(stack->place.file, "torch/optim/"))
        moment->context = CONTEXT_NONE;
    moment->is_blocked = stack && thread_state_is_blocked(moment->run->state);
    enum mark operators =
        stack && stack->is_autograd_callback ? MARK_KERNEL_OPERATOR : MARK_OPERATOR;
    moment->is_operator = moment->is_in[operators];
    /* A loop of the user's own over tiny operators is slow Python, however short its gaps. */
    moment->is_dispatch = !moment->is_operator && is_in_short_gap(cutter, operators) &&
                          !(stack && moment->context == CONTEXT_NONE);
}

static bool is_in_collective(const struct moment *moment)
{
    if (moment->is_in[MARK_COLLECTIVE_CALL])
        return true;
    if (moment->is_operator)
        return false;
    if (moment->context == CONTEXT_COLLECTIVE)
        return true;
    if (!moment->is_in[MARK_COMMUNICATION] || moment->is_dispatch)
        return false;
    if (!moment->run)
        return true;
    /* It may also be doing work of its own while the collective runs. */
    const struct frame *stack = moment->run->stack;
    return (moment->run->state == THREAD_AWAITS_LOCK && !stack->awaits_result) ||
           (moment->context == CONTEXT_BACKWARD && !stack->is_autograd_callback);
}

/* Spans are exact, so they come before what a sample says of the time around it. */
static enum phase phase_of(const struct cutter *cutter, const struct moment *moment)
{
    static const enum phase of_context[] = {
        [CONTEXT_FORWARD] = PHASE_FORWARD,       [CONTEXT_OPTIMIZER] = PHASE_OPTIMIZER,
        [CONTEXT_BACKWARD] = PHASE_BACKWARD,     [CONTEXT_DATA] = PHASE_DATA,
        [CONTEXT_COLLECTIVE] = PHASE_COLLECTIVE, [CONTEXT_COMPILE] = PHASE_COMPILE};
    const bool *is_in = moment->is_in;
    const bool *xla = is_in + XLA_SETS;
    if (is_in[MARK_COMPILE] || xla[XLA_COMPILES])
        return PHASE_COMPILE;
    /* What the thread does while XLA has work does not lengthen the step. */
    if (xla[XLA_WORKS] || xla[XLA_IS_CALLED] || xla[XLA_IS_AWAITED])
        return PHASE_XLA;
    if (is_in[MARK_DATA])
        return PHASE_DATA;
    if (is_in_collective(moment))
        return PHASE_COLLECTIVE;
    if (is_in[MARK_BACKWARD])
        return PHASE_BACKWARD;
    if (is_in[MARK_OPTIMIZER])
        return PHASE_OPTIMIZER;
    if (moment->is_operator && moment->context != CONTEXT_OPTIMIZER &&
        moment->context != CONTEXT_DATA)
        return moment->context == CONTEXT_FORWARD || moment->time_ns < cutter->last_backward_ns
                   ? PHASE_FORWARD
                   : PHASE_OTHER;
    if (moment->context != CONTEXT_NONE)
        return of_context[moment->context];
    return moment->is_dispatch ? cutter->operator_phase : moment->run ? PHASE_PYTHON : PHASE_OTHER;
}

static bool is_in_model(const struct moment *moment)
{
    const struct frame *stack = moment->run->stack;
    return moment->context != CONTEXT_NONE &&
           !(moment->context == CONTEXT_BACKWARD && stack->is_autograd_callback);
}

static enum cause cause_of(const struct moment *moment, enum phase phase)
{
    enum thread_state state = moment->run ? moment->run->state : THREAD_RUNS;
    if (phase == PHASE_COMPILE)
        return CAUSE_COMPILE;
    const bool *xla = moment->is_in + XLA_SETS;
    if (phase == PHASE_XLA)
        return xla[XLA_IS_AWAITED] && !xla[XLA_IS_CALLED] ? CAUSE_SYNC : CAUSE_OPERATORS;
    if (moment->is_in[MARK_GC])
        return CAUSE_GC;
    if (state == THREAD_AWAITS_GIL)
        return CAUSE_GIL;
    if (phase == PHASE_COLLECTIVE || phase == PHASE_DATA)
        return phase == PHASE_DATA ? CAUSE_DATA : CAUSE_COLLECTIVE;
    /* Work that could be left out also costs its waits for a CPU. But inside a model, such a wait
     * makes any gap between operators look like slow Python. */
    if (state == THREAD_AWAITS_CPU &&
        (moment->is_operator || moment->is_dispatch || is_in_model(moment)))
        return CAUSE_CPU;
    if (moment->is_operator || moment->is_dispatch)
        return CAUSE_OPERATORS;
    if (!moment->run)
        return CAUSE_UNKNOWN;
    if (moment->context == CONTEXT_BACKWARD && !moment->run->stack->is_autograd_callback)
        return CAUSE_OPERATORS; /* autograd's engine, or a wait for its threads */
    return moment->is_blocked ? CAUSE_WAIT : CAUSE_PYTHON;
}

static int add_slice(struct cutter *cutter, struct slice more)
{
    uint64_t key = hash_add((uintptr_t)more.stack,
                            more.is_python << 24 | more.phase << 16 | more.cause << 8 | more.state);
    for (uint64_t position; (position = map_get(&cutter->positions, key)) != 0; key++) {
        struct slice *known = &cutter->slices->items[position - 1];
        if (known->stack == more.stack && known->phase == more.phase &&
            known->cause == more.cause && known->state == more.state &&
            known->is_python == more.is_python) {
            known->time_ns = saturating_add(known->time_ns, more.time_ns);
            return 0;
        }
    }
    struct slice *added = ARRAY_PUSH(cutter->slices);
    if (!added || !map_put(&cutter->positions, key, cutter->slices->count))
        return -ENOMEM;
    *added = more;
    return 0;
}

static void begin_step(struct cutter *cutter, struct interval time)
{
    map_free(&cutter->positions);
    for (size_t at = 0; at < SETS; at++)
        cutter->next[at] = intervals_first_after(&cutter->sets[at], time.start_ns);
    cutter->next_run = thread_run_after(cutter->thread, time.start_ns);
    const interval_set *backward = &cutter->sets[MARK_BACKWARD];
    size_t after = intervals_first_after(backward, time.end_ns);
    cutter->last_backward_ns =
        after > cutter->next[MARK_BACKWARD] ? backward->items[after - 1].end_ns : NEVER;
    cutter->operator_phase = PHASE_OTHER;
}

static int cut_step(struct cutter *cutter, const struct step_time *step)
{
    struct interval time = step_interval(step);
    begin_step(cutter, time);
    int err = 0;
    for (int64_t now_ns = time.start_ns; err == 0 && now_ns < time.end_ns;) {
        struct moment moment = {now_ns, .until_ns = time.end_ns};
        look(cutter, &moment);
        interpret(cutter, &moment);
        enum phase phase = phase_of(cutter, &moment);
        if (moment.is_operator && phase != PHASE_DATA && phase != PHASE_COMPILE &&
            phase != PHASE_XLA)
            cutter->operator_phase = phase;
        struct slice slice = {step, .phase = phase, .cause = cause_of(&moment, phase),
                              .time_ns = saturating_subtract(moment.until_ns, now_ns)};
        if (moment.run) {
            slice.stack = moment.run->stack;
            slice.state = moment.run->state;
            slice.is_python = !moment.is_operator && !moment.is_dispatch && phase != PHASE_XLA &&
                              slice.cause != CAUSE_OPERATORS && slice.cause != CAUSE_COLLECTIVE;
        }
        err = add_slice(cutter, slice);
        now_ns = moment.until_ns;
    }
    return err;
}

int slices_cut(slice_list *slices, const struct threads *threads, const struct thread *training,
               const struct xla_activity *xla, const struct step_time *steps, size_t step_count)
{
    static const struct thread nobody;
    struct cutter cutter = {slices, .thread = training ? training : &nobody, .set_count = XLA_SETS};
    for (enum xla_time time = 0; time < XLA_TIMES; time++) {
        cutter.sets[XLA_SETS + time] = xla->times[time];
        cutter.set_count = xla->times[time].count > 0 ? SETS : cutter.set_count;
    }
    int err = gather_sets(&cutter, threads);
    for (size_t at = 0; err == 0 && at < step_count; at++)
        err = cut_step(&cutter, &steps[at]);
    for (size_t at = 0; at < XLA_SETS; at++)
        free(cutter.sets[at].items);
    map_free(&cutter.positions);
    return err;
}
