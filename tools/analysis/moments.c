#include "analysis/moments.h"

/* Between two operators, less than this is the cost of calling them. */
#define SHORT_GAP_NS (200 * MICROSECOND)

/* Sets of moments beyond the marks. */
enum { CLOSURE = MARKS, GRAPH, XLA_SETS, SETS = XLA_SETS + XLA_TIMES };

struct moments {
    const step_list *steps;
    struct interval step; /* the host's latest, or the time between two */
    const struct thread *thread;
    interval_set sets[SETS]; /* XLA's are borrowed */
    uint8_t used[SETS];      /* those that are not empty */
    size_t used_count;
    size_t next[SETS]; /* of each set, the first interval that has not ended */
    size_t next_run;
    struct thread_moment last; /* that was found */
    int64_t last_ns;
    int64_t last_backward_ns;  /* when the step's last backward pass ends */
    enum phase operator_phase; /* that of the last operator */
};

struct facts {
    int64_t time_ns;
    int64_t until_ns;
    bool is_in[SETS];
    const struct stack_run *run; /* or NULL */
    enum context context;
    bool is_blocked;
    bool is_operator;
    bool is_between_operators;
    bool is_dispatch; /* the same, of a framework's operators */
    bool is_outside_model;
    bool is_evaluation;
};

const char *phase_name(enum phase phase)
{
    static const char *const names[PHASES] = {"data",       "forward",   "backward", "optimizer",
                                              "collective", "compile",   "xla",      "checkpoint",
                                              "evaluation", "callbacks", "python",   "other"};
    return names[phase];
}

/* An optimizer that is given a closure runs the forward and backward passes inside its own span. */
static int split_off_closures(struct moments *moments)
{
    interval_set *updates = &moments->sets[MARK_OPTIMIZER];
    const interval_set *backward = &moments->sets[MARK_BACKWARD];
    ARRAY_EACH (update, updates) {
        size_t after = intervals_first_after(backward, update->end_ns);
        if (after == 0 || backward->items[after - 1].start_ns < update->start_ns)
            continue;
        struct interval closure = {update->start_ns, backward->items[after - 1].end_ns};
        if (intervals_add(&moments->sets[CLOSURE], closure) != 0)
            return -ENOMEM;
        update->start_ns = closure.end_ns;
    }
    return 0;
}

/* From each operator that gets a gradient to the end of its backward node. This finds a model's
 * passes also where it is made of functions and not of modules. */
static int add_graphs(struct moments *moments, const struct thread *thread)
{
    ARRAY_EACH (end, &thread->backward_ends) {
        const struct sequence_time *start = thread_forward_start(moments->thread, end->sequence);
        if (start && intervals_add(&moments->sets[GRAPH],
                                   (struct interval){start->time_ns, end->time_ns}) != 0)
            return -ENOMEM;
    }
    return 0;
}

static const struct interval *starting_at(const interval_set *set, int64_t start_ns)
{
    size_t at = intervals_first_after(set, start_ns);
    return at < set->count && set->items[at].start_ns == start_ns ? &set->items[at] : NULL;
}

/* Leaves the fills that the job could keep for the next step. One inside another operator is part
 * of that one's work, and a triangle is a constant mask only if it is cut from a fill. */
static int choose_fills(struct moments *moments)
{
    interval_set *fills = &moments->sets[MARK_FILL];
    interval_set chosen = {0};
    const struct interval *fill = NULL;
    int err = 0;
    ARRAY_EACH (outermost, &moments->sets[MARK_KERNEL_OPERATOR]) {
        const struct interval *triangle =
            fill ? starting_at(&moments->sets[MARK_TRIANGLE], outermost->start_ns) : NULL;
        fill = triangle ? triangle : starting_at(fills, outermost->start_ns);
        if (fill && err == 0)
            err = intervals_add(&chosen, *fill);
    }
    free(fills->items);
    *fills = chosen;
    return err;
}

/* Some of what holds the training thread up happens on the process's other threads. */
static int gather_sets(struct moments *moments, const struct threads *threads)
{
    int err = 0;
    for (size_t at = 0; at < threads->all.count; at++) {
        const struct thread *thread = &threads->all.items[at];
        for (size_t mark = 0; err == 0 && mark < MARKS; mark++) {
            bool is_shared = mark == MARK_BACKWARD || mark == MARK_COMMUNICATION || mark == MARK_GC;
            if (thread == moments->thread || (is_shared && thread->pid == moments->thread->pid))
                err = intervals_add_all(&moments->sets[mark], &thread->marks[mark]);
        }
        if (err == 0 && thread->pid == moments->thread->pid)
            err = add_graphs(moments, thread);
    }
    interval_set *operators = &moments->sets[MARK_OPERATOR];
    if (err || intervals_add_all(operators, &moments->sets[MARK_KERNEL_OPERATOR]) != 0 ||
        intervals_add_all(operators, &moments->sets[MARK_BACKWARD]) != 0)
        return -ENOMEM;
    for (size_t mark = 0; mark < MARKS; mark++)
        intervals_merge(&moments->sets[mark]);
    intervals_merge(&moments->sets[GRAPH]);
    return choose_fills(moments) != 0 ? -ENOMEM : split_off_closures(moments);
}

static bool is_inside(struct facts *facts, struct interval interval)
{
    bool has_begun = interval.start_ns <= facts->time_ns;
    facts->until_ns = MIN(facts->until_ns, has_begun ? interval.end_ns : interval.start_ns);
    return has_begun;
}

static bool is_in_short_gap(const struct moments *moments, enum mark mark)
{
    const interval_set *set = &moments->sets[mark];
    size_t next = moments->next[mark];
    return next > 0 && next < set->count &&
           saturating_subtract(set->items[next].start_ns, set->items[next - 1].end_ns) <
               SHORT_GAP_NS;
}

static void look(struct moments *moments, struct facts *facts)
{
    for (size_t used = 0; used < moments->used_count; used++) {
        size_t at = moments->used[used];
        const interval_set *set = &moments->sets[at];
        size_t *next = &moments->next[at];
        *next += *next < set->count && set->items[*next].end_ns <= facts->time_ns;
        if ((*next < set->count && set->items[*next].end_ns <= facts->time_ns) ||
            (*next > 0 && set->items[*next - 1].end_ns > facts->time_ns))
            *next = intervals_first_after(set, facts->time_ns);
        facts->is_in[at] = *next < set->count && is_inside(facts, set->items[*next]);
    }
    const struct stack_run *runs = moments->thread->runs.items;
    size_t count = moments->thread->runs.count;
    size_t *next = &moments->next_run;
    *next += *next < count && runs[*next].time.end_ns <= facts->time_ns;
    if ((*next < count && runs[*next].time.end_ns <= facts->time_ns) ||
        (*next > 0 && runs[*next - 1].time.end_ns > facts->time_ns))
        *next = thread_run_after(moments->thread, facts->time_ns);
    if (*next < count && is_inside(facts, runs[*next].time))
        facts->run = &runs[*next];
}

/* A sampler that lacks a CPU is late. Its one sample in a DataLoader or an optimizer then stands
 * for much of a step, though the spans show that the thread has gone on. */
static bool is_stale(const struct moments *moments, const struct facts *facts)
{
    const bool *is_in = facts->is_in;
    if (!facts->run || !(is_in[MARK_OPERATOR] || is_in_short_gap(moments, MARK_OPERATOR)))
        return false;
    if (facts->run->stack->context == CONTEXT_OPTIMIZER)
        return is_in[GRAPH] && !is_in[MARK_OPTIMIZER] && !is_in[CLOSURE];
    return facts->run->stack->is_in_next_batch && moments->sets[MARK_DATA].count > 0 &&
           !is_in[MARK_DATA];
}

/* Without an optimizer's spans, an update that is written by hand would look like other work. */
static bool is_outside_model(const struct moments *moments, const struct facts *facts)
{
    return facts->run && facts->context == CONTEXT_NONE && moments->sets[GRAPH].count > 0 &&
           moments->sets[MARK_OPTIMIZER].count > 0 && !facts->is_in[GRAPH] &&
           !facts->is_in[CLOSURE];
}

/* A frozen module gets no gradient either. But only an evaluation runs amid several batches on
 * which nothing trains: two of its own, its loader's end, and the next to train on. */
static bool is_evaluation(const struct moments *moments, const struct facts *facts)
{
    enum { MIN_FETCHES = 4 };
    const interval_set *fetches = &moments->sets[MARK_DATA];
    const interval_set *graphs = &moments->sets[GRAPH];
    if (facts->context != CONTEXT_FORWARD || graphs->count == 0 || facts->is_in[GRAPH] ||
        facts->is_in[MARK_EVALUATION])
        return false;
    size_t graph = moments->next[GRAPH];
    size_t first = graph > 0 ? intervals_first_after(fetches, graphs->items[graph - 1].end_ns) : 0;
    size_t end = graph < graphs->count
                     ? intervals_first_after(fetches, graphs->items[graph].start_ns)
                     : fetches->count;
    size_t next = moments->next[MARK_DATA];
    return first < next && next < end && end - first >= MIN_FETCHES;
}

static void interpret(const struct moments *moments, struct facts *facts)
{
    if (is_stale(moments, facts))
        facts->run = NULL;
    const struct frame *stack = facts->run ? facts->run->stack : NULL;
    facts->context = stack ? stack->context : CONTEXT_NONE;
    if (facts->context == CONTEXT_OPTIMIZER && facts->is_in[CLOSURE] &&
        !text_contains(stack->place.file, "torch/optim/"))
        facts->context = CONTEXT_NONE;
    facts->is_blocked = stack && thread_state_is_blocked(facts->run->state);
    enum mark operators =
        stack && stack->is_autograd_callback ? MARK_KERNEL_OPERATOR : MARK_OPERATOR;
    facts->is_operator = facts->is_in[operators];
    facts->is_between_operators = !facts->is_operator && is_in_short_gap(moments, operators);
    /* A loop of the user's own over tiny operators is slow Python, however short its gaps. */
    facts->is_dispatch = facts->is_between_operators && !(stack && facts->context == CONTEXT_NONE);
    facts->is_outside_model = is_outside_model(moments, facts);
    facts->is_evaluation = is_evaluation(moments, facts);
}

static bool is_in_collective(const struct facts *facts)
{
    if (facts->is_in[MARK_COLLECTIVE_CALL])
        return true;
    if (facts->is_operator)
        return false;
    if (facts->context == CONTEXT_COLLECTIVE)
        return true;
    if (!facts->is_in[MARK_COMMUNICATION] || facts->is_dispatch)
        return false;
    if (!facts->run)
        return true;
    /* It may also be doing work of its own while the collective runs. */
    const struct frame *stack = facts->run->stack;
    return (facts->run->state == THREAD_AWAITS_LOCK && !stack->awaits_result) ||
           (facts->context == CONTEXT_BACKWARD && !stack->is_autograd_callback);
}

/* Spans are exact, so they come before what a sample says of the time around it. */
static enum phase phase_of(const struct moments *moments, const struct facts *facts)
{
    static const enum phase of_context[] = {
        [CONTEXT_FORWARD] = PHASE_FORWARD,       [CONTEXT_OPTIMIZER] = PHASE_OPTIMIZER,
        [CONTEXT_BACKWARD] = PHASE_BACKWARD,     [CONTEXT_DATA] = PHASE_DATA,
        [CONTEXT_COLLECTIVE] = PHASE_COLLECTIVE, [CONTEXT_COMPILE] = PHASE_COMPILE};
    const bool *is_in = facts->is_in;
    const bool *xla = is_in + XLA_SETS;
    if (is_in[MARK_COMPILE] || xla[XLA_COMPILES])
        return PHASE_COMPILE;
    /* What the thread does while XLA has work does not lengthen the step. */
    if (xla[XLA_WORKS] || xla[XLA_IS_CALLED] || xla[XLA_IS_AWAITED])
        return PHASE_XLA;
    if (is_in[MARK_DATA])
        return PHASE_DATA;
    if (is_in_collective(facts))
        return PHASE_COLLECTIVE;
    if (is_in[MARK_BACKWARD])
        return PHASE_BACKWARD;
    if (is_in[MARK_OPTIMIZER])
        return PHASE_OPTIMIZER;
    if (facts->is_operator && facts->context != CONTEXT_OPTIMIZER && facts->context != CONTEXT_DATA)
        return facts->context == CONTEXT_FORWARD ||
                       (facts->time_ns < moments->last_backward_ns && !facts->is_outside_model)
                   ? PHASE_FORWARD
                   : PHASE_OTHER;
    if (facts->context != CONTEXT_NONE)
        return of_context[facts->context];
    return facts->is_dispatch ? moments->operator_phase : facts->run ? PHASE_PYTHON : PHASE_OTHER;
}

static bool is_in_model(const struct facts *facts)
{
    const struct frame *stack = facts->run->stack;
    return facts->context != CONTEXT_NONE &&
           !(facts->context == CONTEXT_BACKWARD && stack->is_autograd_callback);
}

static enum cause cause_of(const struct facts *facts, enum phase phase)
{
    enum thread_state state = facts->run ? facts->run->state : THREAD_RUNS;
    if (phase == PHASE_COMPILE)
        return CAUSE_COMPILE;
    const bool *xla = facts->is_in + XLA_SETS;
    if (phase == PHASE_XLA)
        return xla[XLA_IS_AWAITED] && !xla[XLA_IS_CALLED] ? CAUSE_SYNC : CAUSE_OPERATORS;
    if (facts->is_in[MARK_GC])
        return CAUSE_GC;
    if (state == THREAD_AWAITS_GIL)
        return CAUSE_GIL;
    if (phase == PHASE_COLLECTIVE || phase == PHASE_DATA)
        return phase == PHASE_DATA ? CAUSE_DATA : CAUSE_COLLECTIVE;
    /* Work that could be left out also costs its waits for a CPU. But inside a model, such a wait
     * makes any gap between operators look like slow Python. */
    if (state == THREAD_AWAITS_CPU &&
        (facts->is_operator || facts->is_dispatch || is_in_model(facts)))
        return CAUSE_CPU;
    if (facts->is_operator || facts->is_dispatch)
        return CAUSE_OPERATORS;
    if (!facts->run)
        return CAUSE_UNKNOWN;
    if (facts->context == CONTEXT_BACKWARD && !facts->run->stack->is_autograd_callback)
        return CAUSE_OPERATORS; /* autograd's engine, or a wait for its threads */
    return facts->is_blocked ? CAUSE_WAIT : CAUSE_PYTHON;
}

static enum overhead overhead_of(const struct facts *facts, enum phase phase, enum cause cause)
{
    if (!facts->run || phase == PHASE_COMPILE || phase == PHASE_XLA)
        return OVERHEAD_NONE;
    if (facts->run->stack->is_anomaly_mode)
        return OVERHEAD_TRACEBACK;
    if (cause != CAUSE_OPERATORS && cause != CAUSE_CPU &&
        !(cause == CAUSE_PYTHON && facts->is_between_operators))
        return OVERHEAD_NONE;
    if (phase == PHASE_BACKWARD)
        return facts->is_in[MARK_NAN_CHECK] ? OVERHEAD_NAN_CHECK : OVERHEAD_NONE;
    if (phase == PHASE_OPTIMIZER)
        return OVERHEAD_NONE;
    if (facts->is_evaluation)
        return OVERHEAD_EVALUATION;
    if (facts->context == CONTEXT_NONE && facts->is_in[MARK_CONCAT])
        return OVERHEAD_CONCAT;
    if (facts->is_outside_model)
        return OVERHEAD_OUTSIDE_MODEL;
    return phase == PHASE_FORWARD && facts->is_in[MARK_FILL] ? OVERHEAD_FILL : OVERHEAD_NONE;
}

static void enter_step(struct moments *moments, int64_t time_ns)
{
    const step_list *steps = moments->steps;
    size_t begun = steps_begun_by(steps, time_ns);
    struct interval step = {INT64_MIN,
                            begun < steps->count ? steps->items[begun].host.start_ns : NEVER};
    if (begun > 0 && time_ns < steps->items[begun - 1].host.end_ns)
        step = interval_common(step, steps->items[begun - 1].host);
    else if (begun > 0)
        step.start_ns = steps->items[begun - 1].host.end_ns;
    const interval_set *backward = &moments->sets[MARK_BACKWARD];
    size_t after = intervals_first_after(backward, step.end_ns);
    moments->last_backward_ns = after > intervals_first_after(backward, step.start_ns)
                                    ? backward->items[after - 1].end_ns
                                    : NEVER;
    moments->operator_phase = PHASE_OTHER;
    moments->step = step;
}

static struct thread_moment find_moment(struct moments *moments, int64_t time_ns)
{
    if (time_ns < moments->step.start_ns || time_ns >= moments->step.end_ns)
        enter_step(moments, time_ns);
    struct facts facts = {time_ns, .until_ns = moments->step.end_ns};
    look(moments, &facts);
    interpret(moments, &facts);
    enum phase phase = phase_of(moments, &facts);
    if (facts.is_operator && phase != PHASE_DATA && phase != PHASE_COMPILE && phase != PHASE_XLA)
        moments->operator_phase = phase;
    struct thread_moment moment = {facts.until_ns, .phase = phase, .cause = cause_of(&facts, phase),
                                   .is_between_operators = facts.is_between_operators,
                                   .is_in_graph = facts.is_in[GRAPH]};
    moment.overhead = overhead_of(&facts, phase, moment.cause);
    for (int at = MARK_CALLBACKS; at >= MARK_CHECKPOINT && phase != PHASE_COMPILE; at--)
        if (facts.is_in[at])
            moment.phase = (uint8_t)(PHASE_CHECKPOINT + at - MARK_CHECKPOINT);
    if (facts.run) {
        moment.stack = facts.run->stack;
        moment.state = facts.run->state;
        moment.is_python = !facts.is_operator && !facts.is_dispatch && phase != PHASE_XLA &&
                           moment.cause != CAUSE_OPERATORS && moment.cause != CAUSE_COLLECTIVE;
    }
    return moment;
}

struct thread_moment moments_at(struct moments *moments, struct interval time)
{
    if (time.start_ns < moments->last_ns || time.start_ns >= moments->last.until_ns) {
        moments->last = find_moment(moments, time.start_ns);
        moments->last_ns = time.start_ns;
    }
    struct thread_moment moment = moments->last;
    moment.until_ns = MIN(moment.until_ns, time.end_ns);
    return moment;
}

struct moments *moments_new(const struct threads *threads, const struct thread *training,
                            const struct xla_activity *xla, const step_list *steps)
{
    static const struct thread nobody;
    struct moments *moments = malloc(sizeof *moments);
    if (!moments)
        return NULL;
    *moments = (struct moments){steps, .thread = training ? training : &nobody};
    for (enum xla_time time = 0; time < XLA_TIMES; time++)
        moments->sets[XLA_SETS + time] = xla->times[time];
    if (gather_sets(moments, threads) != 0) {
        moments_free(moments);
        return NULL;
    }
    for (size_t at = 0; at < SETS; at++)
        if (moments->sets[at].count > 0)
            moments->used[moments->used_count++] = (uint8_t)at;
    return moments;
}

void moments_free(struct moments *moments)
{
    for (size_t at = 0; moments && at < XLA_SETS; at++)
        free(moments->sets[at].items);
    free(moments);
}
