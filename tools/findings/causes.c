#include "findings/causes.h"

#include <inttypes.h>

#include "analysis/frame_names.h"
#include "analysis/other_threads.h"

struct subject {
    struct finding *finding;
    const struct model *model;
    struct selection selection;
    const struct frame *frame; /* the training thread's line; NULL without enough samples */
    bool is_unsure;            /* it has some, but too few */
};

static struct view_row busiest_line(const struct model *model, const struct selection *selection)
{
    struct view_table lines = {0};
    view_add(&lines, VIEW_LINE, model, selection);
    return view_take_top(&lines);
}

/* At a low rate, samples from before and after a DataLoader's span cover much of it. */
static bool is_from_outside_loader(const struct slice *slice)
{
    return slice->stack->context != CONTEXT_DATA;
}

/* NULL without stacks. */
static const struct frame *own_line(const struct model *model, const struct selection *selection)
{
    struct view_table lines = {0};
    ARRAY_EACH (slice, &model->slices) {
        const struct frame *line = selection->overheads & 1U << OVERHEAD_EVALUATION ? slice->line
                                   : slice->stack ? slice->stack->shown
                                                  : NULL;
        if (line && selection_has(selection, slice) &&
            !(selection->cause == CAUSE_DATA && is_from_outside_loader(slice)))
            view_add_time(&lines, line->line_key, line, slice->time_ns);
    }
    return view_take_top(&lines).frame;
}

/* What the line spends most of its time in, if that is one function. */
static const struct frame *usual_callee(const struct subject *subject)
{
    struct view_table callees = {0};
    int64_t line_ns = 0;
    for (size_t at = 0; at < subject->model->slices.count; at++) {
        const struct slice *slice = &subject->model->slices.items[at];
        const struct frame *callee;
        if (!selection_has(&subject->selection, slice) ||
            !frame_on_line(slice->stack, subject->frame->line_key, &callee))
            continue;
        line_ns = saturating_add(line_ns, slice->time_ns);
        if (callee)
            view_add_time(&callees, callee->function_key, callee, slice->time_ns);
    }
    struct view_row top = view_take_top(&callees);
    return top.time_ns >= line_ns / 2 ? top.frame : NULL;
}

static void say_own_line(const struct subject *subject, const char *before)
{
    if (!subject->frame)
        return;
    const struct frame *shown = subject->frame->shown;
    subject->finding->place = shown->place;
    finding_say(subject->finding, "%s", before);
    finding_say_line(subject->finding, shown);
    if (shown != subject->frame && subject->frame->place.file.length > 0) {
        finding_say(subject->finding, ", through ");
        finding_say_line(subject->finding, subject->frame);
    }
    finding_say_callee(subject->finding, usual_callee(subject));
}

/* " at data.py:12 in __getitem__, sleeping" */
static void say_suspects_line(struct finding *finding, const struct suspect *suspect)
{
    const struct frame *callee;
    enum thread_state state = view_row_state(&suspect->line);
    frame_on_line(suspect->line.stack, suspect->line.key, &callee);
    finding_say(finding, " at ");
    finding_say_line(finding, suspect->line.frame);
    finding_say_callee(finding, callee);
    if (thread_state_is_blocked(state))
        finding_say(finding, ", %s", thread_state_text(state));
}

static struct suspect if_supported(const struct subject *subject, struct suspect suspect)
{
    if (suspect.thread && !finding_may_name(subject->finding, suspect.thread, suspect.line.frame,
                                            subject->selection.step))
        suspect.thread = NULL;
    return suspect;
}

/* A library's line is no place to change, where the training thread has one of the user's. */
static void blame(const struct subject *subject, const struct suspect *suspect)
{
    const struct frame *theirs = suspect->line.frame;
    bool prefers_own = !theirs->is_users && subject->frame && subject->frame->is_users &&
                       subject->selection.cause == CAUSE_DATA;
    subject->finding->place = (prefers_own ? subject->frame : theirs)->place;
}

static void explain_operators(struct subject *subject)
{
    finding_say(subject->finding, "spent in operators");
    say_own_line(subject, ", under ");
    finding_say(subject->finding, ".");
}

static void explain_outside_model(struct subject *subject)
{
    struct selection concats = subject->selection;
    concats.overheads = 1U << OVERHEAD_CONCAT;
    if (selection_time_ns(&concats, subject->model) >
        selection_time_ns(&subject->selection, subject->model) / 2) {
        finding_say(subject->finding, "copying by torch.cat or torch.stack outside any module");
        say_own_line(subject, ": ");
        finding_say(subject->finding,
                    ". If a tensor grows there, keep its parts in a list and join them once.");
        return;
    }
    finding_say(subject->finding, "operators outside the model and the optimizer");
    say_own_line(subject, ": ");
    finding_say(subject->finding, ". Do that less often or on less data. If it prepares the batch, "
                                  "move it to the DataLoader's workers.");
}

static void explain_fills(struct subject *subject)
{
    finding_say(subject->finding,
                "spent creating tensors in the forward pass, as with ones, zeros or tril");
    say_own_line(subject, ": ");
    finding_say(
        subject->finding,
        ". If they never change, create them once (register_buffer), and no larger than needed.");
}

/* How often it runs is decided by the function that calls it. */
static void explain_evaluation(struct subject *subject)
{
    struct finding *finding = subject->finding;
    finding_say(finding, "spent evaluating the model");
    const struct frame *call = subject->frame;
    if (call) {
        finding->place = call->place;
        finding_say(finding, " at ");
        finding_say_line(finding, call);
        const struct frame *outer = call;
        while (outer && outer->function_key == call->function_key)
            outer = outer->caller->shown;
        if (outer && outer->is_users) {
            finding_say(finding, ", called at ");
            finding_say_line(finding, outer);
        }
    }
    finding_say(finding, ". Evaluate less often, or on fewer batches.");
}

/* The line that switched it on ran before the capture. */
static void explain_anomaly_detection(struct subject *subject)
{
    finding_say(
        subject->finding,
        "autograd's anomaly detection, which saves a traceback for each operator and checks each "
        "gradient. Remove set_detect_anomaly(True) or detect_anomaly from your code.");
}

static void explain_overhead(struct subject *subject)
{
    unsigned overheads = subject->selection.overheads;
    if (overheads & 1U << OVERHEAD_TRACEBACK)
        explain_anomaly_detection(subject);
    else if (overheads & 1U << OVERHEAD_FILL)
        explain_fills(subject);
    else if (overheads & 1U << OVERHEAD_EVALUATION)
        explain_evaluation(subject);
    else
        explain_outside_model(subject);
}

/* Only samples tell Python from a wait, and only spans tell it from an operator. */
static void explain_vaguely(struct subject *subject)
{
    struct finding *finding = subject->finding;
    if (subject->model->has_operators) {
        finding_say(finding, "spent outside any operator.");
    } else if (subject->frame) {
        say_own_line(subject, "spent at ");
        finding_say(finding, ". The trace has no operators, so that may be Python or an operator.");
    } else {
        finding_say(finding, "unexplained.");
    }
}

static void explain_python(struct subject *subject)
{
    if (subject->is_unsure || !subject->model->has_operators) {
        explain_vaguely(subject);
        return;
    }
    finding_say(subject->finding, "Python outside any operator");
    say_own_line(subject, ": ");
    struct selection operators = subject->selection;
    operators.cause = CAUSE_OPERATORS;
    int64_t python_ns = selection_time_ns(&subject->selection, subject->model);
    int64_t operators_ns = selection_time_ns(&operators, subject->model);
    if (operators.line_key == 0 || operators_ns < python_ns / 2 ||
        subject->frame->context != CONTEXT_NONE) {
        finding_say(subject->finding, ". Do that less often, on less data, or in another process.");
        return;
    }
    size_t steps = operators.step ? 1 : MAX(subject->finding->trace->summary.spread.count, 1);
    finding_say(subject->finding,
                ". The operators that it calls take another %s. Do that less often, or on whole "
                "tensors at once.",
                duration_text(operators_ns / (int64_t)steps).text);
}

static const char *remedy_for_wait(enum thread_state state)
{
    switch (state) {
    case THREAD_SLEEPS:
        return "Remove the sleep, or move it to a background thread.";
    case THREAD_AWAITS_LOCK:
        return "Hold the lock for less time, or let training go on without it.";
    case THREAD_AWAITS_PROCESS:
        return "Run it less often, or go on without waiting for it.";
    default:
        return "Do that less often, or in a background thread.";
    }
}

static void explain_wait(struct subject *subject)
{
    if (subject->is_unsure) {
        explain_vaguely(subject);
        return;
    }
    struct finding *finding = subject->finding;
    struct view_row line = busiest_line(subject->model, &subject->selection);
    enum thread_state state = view_row_state(&line);
    bool awaits_result = line.stack && line.stack->awaits_result;
    finding_say(finding, "spent %s",
                awaits_result ? "waiting for a result" : thread_state_text(state));
    say_own_line(subject, " at ");
    struct suspect suspect = {0};
    if (awaits_result || state == THREAD_AWAITS_LOCK)
        suspect = suspect_of_wait(subject->model, &subject->selection);
    if (!suspect.thread && awaits_result) /* a thread between it and a DataLoader */
        suspect = suspect_of_data(subject->model, &subject->selection);
    suspect = if_supported(subject, suspect);
    if (suspect.thread) {
        finding_say(finding, ". It waits for ");
        finding_say_thread(finding, suspect.thread);
        finding_say(finding, ", which is");
        say_suspects_line(finding, &suspect);
    }
    if (suspect.thread && awaits_result && suspect.line.frame->is_users)
        blame(subject, &suspect);
    finding_say(finding, ". %s",
                awaits_result ? "Speed that work up, or run more of it at once."
                              : remedy_for_wait(state));
}

/* It is in worker_init_fn or a dataset's __iter__, and has not come to its first batch. */
static bool is_starting(const struct suspect *worker)
{
    for (const struct frame *frame = worker->line.stack; frame; frame = frame->caller)
        if (text_is(frame->place.function, "fetch"))
            return false;
    return worker->thread != NULL;
}

static void explain_data(struct subject *subject)
{
    struct finding *finding = subject->finding;
    int64_t data_ns = 0;
    int64_t fetching_ns = 0;
    int64_t managing_ns = 0;
    ARRAY_EACH (slice, &subject->model->slices) {
        if (!selection_has(&subject->selection, slice) || !slice->stack ||
            is_from_outside_loader(slice))
            continue;
        data_ns = saturating_add(data_ns, slice->time_ns);
        fetching_ns = saturating_add(fetching_ns, slice->stack->is_fetching ? slice->time_ns : 0);
        managing_ns =
            saturating_add(managing_ns, slice->stack->manages_workers ? slice->time_ns : 0);
    }
    if (fetching_ns > data_ns / 2) {
        finding_say(finding, "spent loading data in the training process");
        say_own_line(subject, ", most at ");
        finding_say(finding,
                    ". Give the DataLoader workers (num_workers), or do less for each sample.");
        return;
    }
    finding_say(finding, "spent waiting for data");
    struct suspect suspect =
        if_supported(subject, suspect_of_data(subject->model, &subject->selection));
    if (suspect.thread) {
        finding_say(finding, ", while the DataLoader's workers are");
        say_suspects_line(finding, &suspect);
        blame(subject, &suspect);
    } else {
        say_own_line(subject, " at ");
    }
    /* A new worker's first batch takes several times as long as its start. */
    finding_say(finding, ". %s",
                managing_ns > data_ns / 10 || is_starting(&suspect)
                    ? "The DataLoader starts its workers anew. Keep one DataLoader, with "
                      "persistent_workers=True."
                : subject->selection.step
                    ? "A larger prefetch_factor would hide such a delay."
                    : "More workers or less work for each sample would shorten it.");
}

static void explain_gil(struct subject *subject)
{
    struct suspect suspect =
        if_supported(subject, suspect_of_gil(subject->model, &subject->selection));
    finding_say(subject->finding, "spent waiting for the GIL");
    if (suspect.thread) {
        finding_say(subject->finding, ", which ");
        finding_say_thread(subject->finding, suspect.thread);
        finding_say(subject->finding, " holds");
        say_suspects_line(subject->finding, &suspect);
        blame(subject, &suspect);
    }
    finding_say(subject->finding, ". Move that thread's work to another process.");
}

static void explain_gc(struct subject *subject)
{
    finding_say(subject->finding, "garbage collection");
    say_own_line(subject, ", set off at ");
    finding_say(subject->finding, ". Call gc.freeze() after set-up, and collect less often.");
}

static void explain_cpu(struct subject *subject)
{
    struct suspect suspect =
        if_supported(subject, suspect_of_cpu(subject->model, &subject->selection));
    finding_say(subject->finding, "spent waiting for a CPU");
    if (suspect.thread) {
        finding_say(subject->finding, ", while ");
        finding_say_thread(subject->finding, suspect.thread);
        finding_say(subject->finding, " runs");
        say_suspects_line(subject->finding, &suspect);
        blame(subject, &suspect);
    }
    finding_say(subject->finding, ". Give the job more CPUs, or run fewer threads "
                                  "(OMP_NUM_THREADS), workers and other programs on them.");
}

/* The longest in the selection's step, of the repeated ones if there are any. */
static const struct compilation *worst_compilation(const struct subject *subject)
{
    const struct step_time *step = subject->selection.step;
    const struct compilation *worst = NULL;
    for (size_t at = 0; at < subject->model->compilations.count; at++) {
        const struct compilation *one = &subject->model->compilations.items[at];
        if (step && interval_length(interval_common(one->time, step_interval(step))) <= 0)
            continue;
        if (!worst || (one->is_repeated != worst->is_repeated
                           ? one->is_repeated
                           : interval_length(one->time) > interval_length(worst->time)))
            worst = one;
    }
    return worst;
}

static void explain_sync(struct subject *subject)
{
    finding_say(subject->finding, "lost by waiting for XLA's result");
    say_own_line(subject, " at ");
    finding_say(subject->finding, ".");
}

static const char *remedy_for_recompiling(enum compiler compiler)
{
    static const char *const remedies[] = {
        [COMPILER_DYNAMO] = "Keep that input the same, pass it as a tensor, or mark its sizes "
                            "dynamic.",
        [COMPILER_JAX] = "Keep its arguments' shapes, types and static values the same, and define "
                         "it outside the loop. JAX_EXPLAIN_CACHE_MISSES=1 says what changed.",
        [COMPILER_TORCH_XLA] = "Keep the tensors' shapes the same, and the operators between two "
                               "syncs. PT_XLA_DEBUG_LEVEL=1 says what set it off.",
    };
    return remedies[compiler];
}

static void explain_compile(struct subject *subject)
{
    struct finding *finding = subject->finding;
    const struct compilation *worst = worst_compilation(subject);
    bool is_repeated = worst && worst->is_repeated;
    finding_say(finding, "spent compiling");
    struct frame function = {0};
    if (worst && worst->function && worst->file) {
        function.place = (struct code_place){*worst->function, *worst->file, worst->line};
        function.is_users =
            file_counts_as_users(*worst->file, false, subject->model->threads.frames.mine);
    }
    if (worst && worst->compiler == COMPILER_JAX && worst->function) {
        finding_say(finding, " the jitted function ");
        finding_say_name(finding, *worst->function);
    } else if (worst && worst->compiler == COMPILER_TORCH_XLA) {
        finding_say(finding, " torch_xla's graph");
    }
    finding_say(finding, "%s", is_repeated ? " again" : "");
    if (function.is_users || (function.place.file.length > 0 && !subject->frame)) {
        finding_say(finding, ": ");
        finding_say_line(finding, &function);
    }
    if (subject->frame) {
        finding_say(finding, ", called at ");
        finding_say_line(finding, subject->frame);
    }
    finding->place = function.is_users || !subject->frame ? function.place : subject->frame->place;
    if (worst && worst->guard) {
        finding_say(finding, ". The guard that failed is `");
        finding_say_name(finding, *worst->guard);
        finding_say(finding, "`");
    }
    finding_say(finding, ".");
    if (is_repeated)
        finding_say(finding, " %s", remedy_for_recompiling(worst->compiler));
}

void finding_explain(struct finding *finding, struct selection selection, const struct frame *frame)
{
    static void (*const explainers[])(struct subject *) = {
        [CAUSE_OPERATORS] = explain_operators,
        [CAUSE_PYTHON] = explain_python,
        [CAUSE_WAIT] = explain_wait,
        [CAUSE_DATA] = explain_data,
        [CAUSE_GIL] = explain_gil,
        [CAUSE_GC] = explain_gc,
        [CAUSE_CPU] = explain_cpu,
        [CAUSE_COMPILE] = explain_compile,
        [CAUSE_SYNC] = explain_sync,
    };
    struct subject subject = {finding, &finding->trace->summary.model, .selection = selection};
    subject.frame = frame ? frame : own_line(subject.model, &selection);
    bool blames_own_line = selection.cause != CAUSE_GIL && selection.cause != CAUSE_CPU &&
                           !(selection.overheads & 1U << OVERHEAD_TRACEBACK);
    subject.is_unsure =
        subject.frame && blames_own_line &&
        !finding_may_name(finding, subject.model->training, subject.frame, selection.step);
    if (subject.is_unsure)
        subject.frame = NULL;
    else if (frame)
        subject.selection.line_key = frame->line_key;
    finding->has_cause = selection.cause < COUNT_OF(explainers);
    finding->cause = selection.cause;
    if (selection.overheads != 0)
        explain_overhead(&subject);
    else if (finding->has_cause)
        explainers[selection.cause](&subject);
    else
        finding_say(finding, "in no span, and there are no samples of it.");
}
