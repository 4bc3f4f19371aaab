#include "analysis/summary.h"

#include <stdlib.h>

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
    step->start_ns = event->start_ns;
    step->duration_ns = event->duration_ns;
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

/* A kernel or a copy of XLA's also counts for the operation that it is a part of. */
static struct operator_total *add_hlo(struct summary *summary, const struct trace_event *event)
{
    struct string_table *strings = &summary->strings;
    bool is_kernel = !text_is(event->category, XLA_OP_CATEGORY);
    struct call call = {.kind = CALL_XLA_OP,
                        .name = string_table_intern(
                            strings, is_kernel ? event_text(event, HLO_OP_KEY) : event->name),
                        .shapes = string_table_intern(strings, TEXT("")),
                        .module = string_table_intern(strings, event_text(event, HLO_MODULE_KEY)),
                        .start_ns = event->start_ns,
                        .total.time_ns = event->duration_ns,
                        .self.time_ns = event->duration_ns};
    return call.name && call.shapes && call.module ? add_call(summary, &summary->operators, &call)
                                                   : NULL;
}

/* A loop's span is around those of its body. */
static int add_xla_op(struct summary *summary, const struct trace_event *event)
{
    if (xla_runs_add(&summary->xla_runs, &summary->strings, event) != 0)
        return -ENOMEM;
    struct operator_total *total = add_hlo(summary, event);
    return total ? span_list_add(&summary->unnested, event,
                                 (size_t)(total - summary->operators.items))
                 : -ENOMEM;
}

static int add_kernel(struct summary *summary, const struct trace_event *event)
{
    struct call call;
    if (!call_from_event(&call, event, &summary->strings, false))
        return -ENOMEM;
    call.total.time_ns = call.self.time_ns = event->duration_ns;
    struct operator_total *total = add_call(summary, &summary->kernels, &call);
    if (!total)
        return -ENOMEM;
    total->work_class = work_class_of(event);
    if (event_text(event, HLO_OP_KEY).length > 0 && !add_hlo(summary, event))
        return -ENOMEM;
    return gpu_work_add(&summary->gpu_work, event, total->work_class);
}

static int add_operator(struct summary *summary, const struct trace_event *event)
{
    bool needs_nesting = event->self_ns == SIDETRACE_UNSET;
    struct call call;
    if (!call_from_event(&call, event, &summary->strings, summary->options.by_shape))
        return -ENOMEM;
    if (!needs_nesting)
        call.self.time_ns = event->self_ns;
    struct operator_total *total = add_call(summary, &summary->operators, &call);
    if (!total)
        return -ENOMEM;
    return needs_nesting ? span_list_add(&summary->unnested, event,
                                         (size_t)(total - summary->operators.items))
                         : 0;
}

static int add_update(struct summary *summary, const struct trace_event *event)
{
    struct update *update = ARRAY_PUSH(&summary->updates);
    if (!update)
        return -ENOMEM;
    *update = (struct update){string_table_intern(&summary->strings, event->name),
                              interval_of_event(event).end_ns};
    return update->optimizer ? 0 : -ENOMEM;
}

/* The span "nccl:..." is not among these: it only queues the kernel that does the work. */
static int add_landmark(struct summary *summary, const struct trace_event *event)
{
    if (text_starts(event->name, "Optimizer.step#"))
        return add_update(summary, event);
    if (text_starts(event->name, "gloo:") || text_starts(event->name, "mpi:"))
        return intervals_add(&summary->host_collectives, interval_of_event(event));
    return 0;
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
    if (!summary->options.links_calls && model_add(&summary->model, event, kind) != 0)
        return -ENOMEM;
    if (kind == CALL_OTHER || kind == CALL_GC ||
        (kind >= CALL_XLA_OP && summary->options.links_calls))
        return 0;
    summary->extent.start_ns = MIN(summary->extent.start_ns, event->start_ns);
    summary->extent.end_ns = MAX(summary->extent.end_ns, interval_of_event(event).end_ns);
    if (kind == CALL_STEP && !add_step(summary, event))
        return -ENOMEM;
    if (summary->options.links_calls)
        return add_to_tree(summary, event);
    if (kind == CALL_DEVICE_WORK)
        return add_kernel(summary, event);
    if (kind == CALL_XLA_OP)
        return add_xla_op(summary, event);
    if (kind == CALL_XLA_HOST)
        return add_operator(summary, event);
    if (kind == CALL_VENDOR && event->self_ns == SIDETRACE_UNSET) /* not its parent's own time */
        return span_list_add(&summary->unnested, event, NO_OWNER);
    if (kind != CALL_OPERATOR && kind != CALL_ANNOTATION)
        return 0;
    int err = add_landmark(summary, event);
    return err ? err : add_operator(summary, event);
}

void summary_init(struct summary *summary)
{
    *summary = (struct summary){.sink = {.event = add_event, .wanted_args = call_args},
                                .extent = {INT64_MAX, INT64_MIN}};
}

void summary_init_for_job(struct summary *summary, struct summary_options options)
{
    static const char *const args[] = {SHAPES_KEY, MODEL_ARGS, NULL};
    summary_init(summary);
    summary->options = options;
    summary->model.threads.frames.mine = options.mine;
    summary->sink.wanted_args = options.by_shape ? args : args + 1;
}

static void deduct(void *summary, size_t parent, size_t child, int64_t covered_ns)
{
    (void)child;
    if (parent != NO_OWNER)
        cost_add(&((struct summary *)summary)->operators.items[parent].self,
                 (struct cost){.time_ns = -covered_ns});
}

int summary_end_trace(struct summary *summary)
{
    span_list_nest(&summary->unnested, deduct, summary);
    struct call_tree *tree = &summary->tree;
    int err = tree->calls.count > 0 ? call_tree_link(tree) : 0;
    for (size_t at = 0; err == 0 && at < tree->calls.count; at++)
        if (!tree->calls.items[at].is_hidden &&
            !add_call(summary, &summary->operators, &tree->calls.items[at]))
            err = -ENOMEM;
    call_tree_free(tree);
    return err;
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

static int measure_time(struct summary *summary)
{
    if (summary->extent.start_ns > summary->extent.end_ns)
        summary->extent = (struct interval){0};
    if (summary->steps.count == 0) {
        if (steps_infer(&summary->steps, summary->updates.items, summary->updates.count) != 0)
            return -ENOMEM;
        summary->infers_steps = summary->steps.count > 0;
    }
    summary->runs_ahead = xla_runs_time_steps(&summary->xla_runs, &summary->steps);
    summary->spread = steps_measure(&summary->steps);
    interval_set collectives = {0};
    int err = gpu_work_measure(&summary->gpu_work, &summary->gpu, &collectives);
    summary->communicates_on_gpu = collectives.count > 0;
    if (err == 0)
        err = intervals_add_all(&collectives, &summary->host_collectives);
    intervals_merge(&collectives);
    measure_waits(summary, &collectives);
    free(collectives.items);
    if (err == 0)
        err = model_finish(&summary->model, &summary->steps, summary->extent);
    summary->data_wait_ns = summary->model.phases_ns[PHASE_DATA];
    return err;
}

/* What is kept for each event, so that a job of many ranks holds only those being read. */
static void free_events(struct summary *summary)
{
    call_tree_free(&summary->tree);
    gpu_work_free(&summary->gpu_work);
    xla_runs_free(&summary->xla_runs);
    free(summary->unnested.items);
    free(summary->host_collectives.items);
    free(summary->updates.items);
    memset(&summary->updates, 0, sizeof summary->updates);
    summary->unnested = (span_list){0};
    summary->host_collectives = (interval_set){0};
}

int summary_finish(struct summary *summary)
{
    int err = summary_end_trace(summary);
    summary->self_ns = sort_and_sum(&summary->operators);
    summary->kernel_ns = sort_and_sum(&summary->kernels);
    if (err == 0)
        err = add_up_modules(summary);
    if (err == 0)
        err = measure_time(summary);
    free_events(summary);
    return err;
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
    free_events(summary);
    model_free(&summary->model);
    string_table_free(&summary->strings);
    totals_free(&summary->operators);
    totals_free(&summary->kernels);
    totals_free(&summary->modules);
    free(summary->steps.items);
    free(summary->devices.items);
}
