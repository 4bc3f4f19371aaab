#include "analysis/summary.h"

#include <stdlib.h>

#include "analysis/device_steps.h"
#include "analysis/inferred_steps.h"

/* The group that it was added to, or NULL without memory. */
static struct operator_total *add_call(struct summary *summary, struct total_list *list,
                                       const struct call *call)
{
    struct buffer frames = {0};
    call_add_stack(&frames, call, summary->options.stack_depth);
    const struct text *stack =
        frames.failed ? NULL : string_table_intern(&summary->strings, buffer_text(&frames));
    buffer_free(&frames);
    struct operator_total *total = stack ? totals_group(list, call, stack) : NULL;
    if (!total)
        return NULL;
    total->calls++;
    total->flops = saturating_add(total->flops, call->flops);
    cost_add(&total->total, call->total);
    cost_add(&total->self, call->self);
    if (call->start_ns < total->first_ns) {
        total->first_ns = call->start_ns;
        total->is_top_level = !call->parent || call->kind == CALL_DEVICE_WORK;
    }
    return total;
}

static bool add_step(struct summary *summary, const struct trace_event *event)
{
    struct step_time *step = ARRAY_PUSH(&summary->steps);
    if (!step)
        return false;
    *step = step_over(0, interval_of_event(event));
    step->is_whole = !event->is_clipped && !event->is_unfinished;
    step->is_unfinished = event->is_unfinished;
    return read_step_number(event->name, &step->number);
}

static int add_to_tree(struct summary *summary, const struct trace_event *event)
{
    const struct summary_options *options = &summary->options;
    struct call call;
    if (!call_from_event(&call, event, &summary->strings, options->by_shape))
        return -ENOMEM;
    call.is_hidden = (call.kind == CALL_PYTHON && !options->lists_python) ||
                     (text_is(*call.name, "ProfilerStep*") && !options->lists_steps);
    return call_tree_add(&summary->tree, &call, event);
}

static int add_device(struct summary *summary, const struct trace_event *event)
{
    const struct text *name = string_table_intern(&summary->strings, event->name);
    struct device *device = name ? ARRAY_PUSH(&summary->devices) : NULL;
    if (!device)
        return -ENOMEM;
    *device = (struct device){name, event_integer(event, "totalGlobalMem", 0)};
    return 0;
}

static int add_event(struct event_consumer *consumer, const struct trace_event *event)
{
    struct summary *summary = (struct summary *)consumer;
    if (event->kind == EVENT_DEVICE)
        return add_device(summary, event);
    enum call_kind kind = call_kind_of(event);
    bool links_calls = summary->options.links_calls;
    if (!links_calls && model_add(&summary->model, event, kind) != 0)
        return -ENOMEM;
    if (kind == CALL_OTHER || kind == CALL_GC || (kind >= CALL_XLA_OP && links_calls))
        return 0;
    summary->extent.start_ns = MIN(summary->extent.start_ns, event->start_ns);
    summary->extent.end_ns = MAX(summary->extent.end_ns, interval_of_event(event).end_ns);
    if (kind == CALL_STEP && !add_step(summary, event))
        return -ENOMEM;
    if (links_calls)
        return add_to_tree(summary, event);
    return kind == CALL_XLA_OP ? xla_runs_add(&summary->xla_runs, &summary->strings, event) : 0;
}

void summary_init(struct summary *summary)
{
    *summary = (struct summary){
        .sink = {.event = add_event, .wanted_args = call_args, .ignores_flows = true},
        .extent = {INT64_MAX, INT64_MIN}};
}

void summary_init_for_job(struct summary *summary, struct model_options options)
{
    summary_init(summary);
    summary->sink.wanted_args = model_init(&summary->model, options);
}

int summary_end_trace(struct summary *summary)
{
    struct call_tree *tree = &summary->tree;
    int err = tree->calls.count > 0 ? call_tree_link(tree) : 0;
    for (size_t at = 0; err == 0 && at < tree->calls.count; at++)
        if (!tree->calls.items[at].is_hidden &&
            !add_call(summary, &summary->operators, &tree->calls.items[at]))
            err = -ENOMEM;
    call_tree_free(tree);
    return err;
}

static int add_up_labels(struct summary *summary)
{
    const struct text *no_stack = string_table_intern(&summary->strings, TEXT(""));
    ARRAY_EACH (label, &summary->model.labels.all) {
        if (label->calls == 0)
            continue;
        bool is_work = label->kind == CALL_DEVICE_WORK;
        struct call call = {label->kind, .name = label->name, .shapes = label->shapes,
                            .module = label->module};
        struct operator_total *total =
            totals_group(is_work ? &summary->kernels : &summary->operators, &call, no_stack);
        if (!total)
            return -ENOMEM;
        total->calls += label->calls;
        total->work_class = MAX(total->work_class, label->work_class);
        add_to(&total->total.time_ns, label->total_ns);
        add_to(&total->self.time_ns, label->self_ns);
        add_to(&total->launch_delay_ns, label->launch_delay_ns);
    }
    return 0;
}

static int64_t sort_and_sum(struct total_list *list)
{
    int64_t self_ns = 0;
    for (size_t at = 0; at < list->count; at++)
        self_ns = saturating_add(self_ns, list->items[at].self.time_ns);
    totals_sort(list, BY_SELF_TIME);
    return self_ns;
}

static int add_up_modules(struct summary *summary)
{
    ARRAY_EACH (operation, &summary->operators) {
        if (operation->kind != CALL_XLA_OP)
            continue;
        struct call call = {CALL_XLA_OP, .name = operation->module, .shapes = operation->shapes};
        struct operator_total *module = totals_group(&summary->modules, &call, operation->stack);
        if (!module)
            return -ENOMEM;
        module->calls += operation->calls;
        cost_add(&module->self, operation->self);
        cost_add(&module->total, operation->self);
    }
    summary->hlo_ns = sort_and_sum(&summary->modules);
    summary->self_ns = saturating_subtract(summary->self_ns, summary->hlo_ns);
    return 0;
}

static void measure_waits(struct summary *summary, const interval_set *collectives)
{
    if (summary->spread.count == 0) {
        summary->measured_ns =
            saturating_subtract(summary->extent.end_ns, summary->extent.start_ns);
        summary->communication_ns = intervals_length(collectives);
    } else {
        summary->measured_ns = summary->spread.total_ns;
    }
    for (size_t at = 0; at < summary->steps.count; at++) {
        struct step_time *step = &summary->steps.items[at];
        step->communication_ns = intervals_length_within(collectives, step_interval(step));
        if (step->is_whole)
            summary->communication_ns =
                saturating_add(summary->communication_ns, step->communication_ns);
    }
}

static bool has_operator_within(const struct linked_spans *linked, struct interval time)
{
    for (uint32_t at = 0; at < linked->spans.all.count; at++) {
        int64_t start_ns = linked->spans.all.items[at].time.start_ns;
        if (start_ns >= time.start_ns && start_ns < time.end_ns &&
            linked_label(linked, at)->kind == CALL_OPERATOR)
            return true;
    }
    return false;
}

/* torch.profiler opens one more step after the loop's last, and ends it as it stops. */
static void drop_empty_last_step(step_list *steps, const struct linked_spans *linked)
{
    enum { SHORTER_BY = 20 };
    if (steps->count < 2)
        return;
    struct step_time *last = &steps->items[steps->count - 1];
    if (last->duration_ns < last[-1].duration_ns / SHORTER_BY &&
        !has_operator_within(linked, last->host) && has_operator_within(linked, last[-1].host))
        last->is_whole = false;
}

static int settle_steps(struct summary *summary)
{
    const struct linked_spans *linked = &summary->model.linked;
    if (summary->steps.count == 0) {
        if (steps_infer(&summary->steps, &linked->spans, &summary->model.labels) != 0)
            return -ENOMEM;
        summary->infers_steps = summary->steps.count > 0;
    }
    steps_sort_by_time(&summary->steps);
    drop_empty_last_step(&summary->steps, linked);
    summary->runs_ahead = xla_runs_time_steps(&summary->xla_runs, &summary->steps);
    int err = summary->runs_ahead ? 0 : device_steps_time(&summary->steps, &linked->work);
    summary->spread = steps_measure(&summary->steps);
    return err;
}

static int measure_time(struct summary *summary)
{
    struct model *model = &summary->model;
    if (summary->extent.start_ns > summary->extent.end_ns)
        summary->extent = (struct interval){0};
    struct device_peak peak =
        device_peak_named(summary->devices.count > 0 ? *summary->devices.items->name : TEXT(""));
    int err = settle_steps(summary) || model_finish(model, &summary->steps, summary->extent, &peak);
    interval_set collectives = {0};
    ARRAY_EACH (call, &model->collectives)
        err = err || intervals_add(&collectives, call->time);
    intervals_merge(&collectives);
    measure_waits(summary, &collectives);
    free(collectives.items);
    summary->data_wait_ns = model->phases_ns[PHASE_DATA];
    return err;
}

int summary_finish(struct summary *summary)
{
    int err = summary_end_trace(summary) || model_link(&summary->model) || add_up_labels(summary);
    summary->self_ns = sort_and_sum(&summary->operators);
    summary->kernel_ns = sort_and_sum(&summary->kernels);
    err = err || add_up_modules(summary) || measure_time(summary);
    xla_runs_free(&summary->xla_runs);
    return err ? -ENOMEM : 0;
}

int summary_absorb_totals(struct summary *sum, const struct summary *more)
{
    sum->self_ns = saturating_add(sum->self_ns, more->self_ns);
    sum->kernel_ns = saturating_add(sum->kernel_ns, more->kernel_ns);
    sum->hlo_ns = saturating_add(sum->hlo_ns, more->hlo_ns);
    return totals_absorb(&sum->operators, &sum->strings, &more->operators) ||
                   totals_absorb(&sum->kernels, &sum->strings, &more->kernels) ||
                   totals_absorb(&sum->modules, &sum->strings, &more->modules)
               ? -ENOMEM
               : 0;
}

void summary_free(struct summary *summary)
{
    call_tree_free(&summary->tree);
    xla_runs_free(&summary->xla_runs);
    model_free(&summary->model);
    string_table_free(&summary->strings);
    totals_free(&summary->operators);
    totals_free(&summary->kernels);
    totals_free(&summary->modules);
    free(summary->steps.items);
    free(summary->devices.items);
}
