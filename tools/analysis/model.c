#include "analysis/model.h"

#include "analysis/device_steps.h"
#include "analysis/idle.h"
#include "analysis/modules.h"
#include "analysis/operator_view.h"
#include "analysis/slice_lines.h"

#define PLAIN_ARGS                                                                              \
    "correlation", SAMPLES_KEY, DISCARDED_KEY, HOLDS_GIL_KEY, "compile_id", "function", "file", \
        "line", "guard", "Seq", SEQUENCE_KEY, THREAD_KEY, MESSAGE_ARGS, XLA_ARGS, MEMORY_ARGS

static bool wants(const struct model *model, enum view view)
{
    return (model->options.views & 1U << view) || model->options.keeps_spans;
}

const char *const *model_init(struct model *model, struct model_options options)
{
    static const char *const args[] = {DEMAND_ARGS, PLAIN_ARGS, NULL};
    static const char *const plain_args[] = {SHAPES_KEY, PLAIN_ARGS, NULL};
    *model = (struct model){.options = options};
    model->threads.frames.mine = options.mine;
    model->labels.keeps_shapes = options.by_shape;
    model->labels.keeps_demands =
        wants(model, VIEW_OPERATOR) || wants(model, VIEW_MODULE) || wants(model, VIEW_COLLECTIVE);
    model->wishes = (struct span_wishes){
        (options.views & ~(1U << VIEW_MEMORY)) >> VIEW_OPERATOR != 0 || options.keeps_spans,
        wants(model, VIEW_MODULE), options.keeps_spans};
    return model->labels.keeps_demands ? args : plain_args + !options.by_shape;
}

static const struct text *text_arg(struct model *model, const struct trace_event *event,
                                   const char *key)
{
    const struct trace_arg *arg = event_find_arg(event, key, SIDETRACE_ARG_TEXT);
    return arg ? string_table_intern(&model->threads.strings, arg->text) : NULL;
}

/* Dynamo's id is "frame/attempt", and the first attempt is 0. */
static bool is_later_attempt(const struct text *id)
{
    const char *slash = id ? memrchr(id->bytes, '/', id->length) : NULL;
    return slash && slash + 1 < id->bytes + id->length && slash[1] != '0';
}

static int add_compilation(struct model *model, const struct trace_event *event)
{
    struct compilation *added = ARRAY_PUSH(&model->compilations);
    if (!added)
        return -ENOMEM;
    *added = (struct compilation){interval_of_event(event),
                                  COMPILER_DYNAMO,
                                  .function = text_arg(model, event, "function"),
                                  .file = text_arg(model, event, "file"),
                                  .line = event_integer(event, "line", 0),
                                  .guard = text_arg(model, event, "guard")};
    added->is_repeated = added->guard || is_later_attempt(text_arg(model, event, "compile_id"));
    return 0;
}

static void note_collective(struct model *model, const struct trace_event *event)
{
    struct collective *last = &model->last_collective;
    bool is_better = event->is_unfinished != last->is_unfinished ? event->is_unfinished
                     : event->is_unfinished ? event->start_ns < last->time.start_ns
                                            : event->start_ns > last->time.start_ns;
    if (last->name && !is_better)
        return;
    const struct text *description = text_arg(model, event, "Process Group Description");
    *last = (struct collective){interval_of_event(event), event->is_unfinished,
                                string_table_intern(&model->threads.strings, event->name),
                                description ? description
                                            : text_arg(model, event, "Process Group Name"),
                                event_integer(event, "Seq", SIDETRACE_UNSET)};
}

/* A kernel or a copy of XLA's also counts for the operation that it is a part of. */
static int count_for_hlo(struct labels *labels, const struct trace_event *work)
{
    struct trace_event operation = *work;
    operation.name = event_text(work, HLO_OP_KEY);
    if (operation.name.length == 0)
        return 0;
    uint32_t position = labels_take(labels, &operation, CALL_XLA_OP);
    if (position == NO_LABEL)
        return -ENOMEM;
    label_count(&labels->all.items[position], work->duration_ns, work->duration_ns);
    return 0;
}

static int add_span(struct model *model, const struct trace_event *event, enum call_kind kind)
{
    struct span_wishes wishes = model->wishes;
    if (!linked_spans_want(event, kind, wishes))
        return 0;
    uint32_t position = labels_take(&model->labels, event, kind);
    if (position == NO_LABEL)
        return -ENOMEM;
    const struct label *label = &model->labels.all.items[position];
    if ((label->traits & TRAIT_RUNS_COLLECTIVE) &&
        collective_calls_add(&model->collectives, &model->views[VIEW_COLLECTIVE], label,
                             interval_of_event(event)) != 0)
        return -ENOMEM;
    model->linked.labels = &model->labels;
    int err = linked_spans_add(&model->linked, event, kind, position, wishes);
    return err == 0 && kind == CALL_DEVICE_WORK ? count_for_hlo(&model->labels, event) : err;
}

int model_add(struct model *model, const struct trace_event *event, enum call_kind kind)
{
    if ((event->kind != EVENT_SPAN || kind == CALL_STEP) &&
        memory_add(&model->memory, &model->threads, event) != 0)
        return -ENOMEM;
    bool may_be_named = kind <= CALL_ANNOTATION && !text_starts(event->name, "a");
    if (may_be_named && text_is(event->name, COMPILE_SPAN) && add_compilation(model, event) != 0)
        return -ENOMEM;
    if (may_be_named && (text_starts(event->name, "gloo:") || text_starts(event->name, "nccl:") ||
                         text_starts(event->name, "mpi:")))
        note_collective(model, event);
    if (kind >= CALL_DEVICE_WORK && kind <= CALL_OTHER &&
        xla_add(&model->xla, &model->threads.strings, event, kind) != 0)
        return -ENOMEM;
    return add_span(model, event, kind) != 0 ? -ENOMEM : threads_add(&model->threads, event, kind);
}

int model_link(struct model *model)
{
    model->linked.labels = &model->labels;
    int err = linked_spans_link(&model->linked);
    return err == 0 && wants(model, VIEW_MODULE) ? modules_follow_backward(&model->linked) : err;
}

static bool has_whole_step(const step_list *steps)
{
    for (size_t at = 0; at < steps->count; at++)
        if (steps->items[at].is_whole)
            return true;
    return false;
}

static bool is_moved_by_device(const struct step_time *step)
{
    return step->start_ns != step->host.start_ns || step_interval(step).end_ns > step->host.end_ns;
}

/* A host that runs ahead loads a step's data while the device is at an earlier one. */
static void find_own_data_wait(struct moments *moments, struct step_time *step)
{
    for (struct interval rest = step->host; rest.start_ns < rest.end_ns;) {
        struct thread_moment moment = moments_at(moments, rest);
        if (moment.phase == PHASE_DATA)
            add_to(&step->data_wait_ns, saturating_subtract(moment.until_ns, rest.start_ns));
        rest.start_ns = moment.until_ns;
    }
}

static void add_up(struct model *model, step_list *steps)
{
    ARRAY_EACH (step, steps)
        if (is_moved_by_device(step))
            find_own_data_wait(model->linked.moments, step);
    size_t kept = 0;
    for (size_t at = 0; at < model->slices.count; at++) {
        struct slice *slice = &model->slices.items[at];
        if (slice->phase == PHASE_PYTHON && !model->has_operators) /* it may be in one */
            slice->phase = PHASE_OTHER;
        if (slice->phase == PHASE_DATA && slice->step != model->whole_trace &&
            !is_moved_by_device(slice->step))
            steps->items[slice->step - steps->items].data_wait_ns += slice->time_ns;
        if (phase_is_frameworks(slice->phase) && slice->step != model->whole_trace)
            add_to(&steps->items[slice->step - steps->items].excused_ns, slice->time_ns);
        if (!slice->step->is_whole)
            continue;
        model->phases_ns[slice->phase] =
            saturating_add(model->phases_ns[slice->phase], slice->time_ns);
        model->slices.items[kept++] = *slice;
    }
    model->slices.count = kept;
}

/* A trace of calls has a run for each, and only samples are needed later. */
static void free_runs_of_calls(struct threads *threads)
{
    for (size_t at = 0; threads->source == FRAMES_FROM_CALLS && at < threads->all.count; at++) {
        free(threads->all.items[at].runs.items);
        memset(&threads->all.items[at].runs, 0, sizeof threads->all.items[at].runs);
    }
}

/* XLA may serve only the inputs of a model that PyTorch trains. */
static bool trains_with_xla(const struct model *model)
{
    const struct thread *training = model->training;
    return model->xla.is_lazy || !training || training->marks[MARK_OPTIMIZER].count == 0;
}

static enum framework framework_of(const struct xla_activity *xla)
{
    return xla->is_lazy                      ? FRAMEWORK_TORCH_XLA
           : xla->has_jitted_calls           ? FRAMEWORK_JAX
           : xla->times[XLA_WORKS].count > 0 ? FRAMEWORK_OTHER_XLA
                                             : FRAMEWORK_PYTORCH;
}

static void measure_xla(struct model *model, const struct step_time *steps, size_t count)
{
    for (size_t at = 0; at < count; at++)
        if (steps[at].is_whole)
            model->xla_work_ns = saturating_add(
                model->xla_work_ns,
                intervals_length_within(&model->xla.times[XLA_WORKS], step_interval(&steps[at])));
}

static int prepare_moments(struct model *model, const step_list *steps)
{
    struct linked_spans *linked = &model->linked;
    linked->threads = &model->threads;
    linked->training = model->training;
    ARRAY_EACH (step, steps) {
        struct step_time *copy = ARRAY_PUSH(&linked->steps);
        if (!copy || (step->is_whole && intervals_add(&linked->windows, step_interval(step)) != 0))
            return -ENOMEM;
        *copy = *step;
    }
    steps_sort_by_time(&linked->steps);
    intervals_merge(&linked->windows);
    linked->moments = moments_new(&model->threads, model->training, &model->xla, &linked->steps);
    return linked->moments ? 0 : -ENOMEM;
}

static int cut_steps(struct model *model, step_list *steps, struct interval extent)
{
    int err = slices_cut(&model->slices, model->linked.moments, steps->items, steps->count);
    measure_xla(model, steps->items, steps->count);
    if (err == 0 && !has_whole_step(steps)) {
        model->whole_trace = malloc(sizeof *model->whole_trace);
        if (!model->whole_trace)
            return -ENOMEM;
        *model->whole_trace = step_over(0, extent);
        err = slices_cut(&model->slices, model->linked.moments, model->whole_trace, 1);
        measure_xla(model, model->whole_trace, 1);
    }
    add_up(model, steps);
    return err ? err : slices_find_lines(&model->slices, model->threads.frames.frames.count);
}

static int view_host_and_devices(struct model *model, step_list *steps)
{
    struct linked_spans *linked = &model->linked;
    bool wants_path = model->options.views & 1U << VIEW_CRITICAL_PATH;
    if (linked->work.all.count == 0 && !wants_path)
        return 0;
    struct host host;
    int err = host_init(&host, linked) || gpu_time_measure(&model->gpu, linked) ||
              device_steps_measure(steps, &linked->work) ||
              idle_explain(&model->views[VIEW_GAP], &model->gpu, &host);
    if (err == 0 && wants_path)
        err = critical_paths_find(&model->views[VIEW_CRITICAL_PATH], &model->critical_path, &host,
                                  model->has_operators,
                                  model->whole_trace ? model->whole_trace : steps->items,
                                  model->whole_trace ? 1 : steps->count);
    host_free(&host);
    return err;
}

static int view_costs(struct model *model, const struct device_peak *peak)
{
    bool wants_operators = model->options.views & 1U << VIEW_OPERATOR;
    bool wants_modules = model->options.views & 1U << VIEW_MODULE;
    if (!wants_operators && !wants_modules)
        return 0;
    struct span_cost *costs = span_costs_find(&model->linked);
    int err = !costs ||
              (wants_operators &&
               operator_view_fill(&model->views[VIEW_OPERATOR], &model->linked, costs, peak)) ||
              (wants_modules &&
               module_view_fill(&model->views[VIEW_MODULE], &model->linked, costs, peak));
    free(costs);
    return err;
}

int model_finish(struct model *model, step_list *steps, struct interval extent,
                 const struct device_peak *peak)
{
    struct threads *threads = &model->threads;
    if (threads_finish(threads) != 0 || xla_finish(&model->xla, &model->compilations) != 0)
        return -ENOMEM;
    const struct thread *training = model->training = threads_find_training(threads);
    if (!trains_with_xla(model))
        xla_free(&model->xla);
    model->framework = framework_of(&model->xla);
    model->has_operators = model->xla.times[XLA_WORKS].count > 0 ||
                           (training && (training->marks[MARK_KERNEL_OPERATOR].count > 0 ||
                                         training->marks[MARK_OPERATOR].count > 0));
    int err = prepare_moments(model, steps) || cut_steps(model, steps, extent) ||
              view_host_and_devices(model, steps) || view_costs(model, peak) ||
              memory_finish(&model->memory, threads, steps, &model->views[VIEW_MEMORY]) ||
              collective_calls_finish(&model->collectives, &model->views[VIEW_COLLECTIVE],
                                      &model->linked);
    /* So that a job of many ranks holds the spans of only those being read. */
    if (!model->options.keeps_spans) {
        linked_spans_free(&model->linked);
        threads_free_marks(threads);
        xla_free(&model->xla);
        free_runs_of_calls(threads);
    }
    return err ? -ENOMEM : 0;
}

void model_free(struct model *model)
{
    memory_free(&model->memory);
    threads_free(&model->threads);
    labels_free(&model->labels);
    linked_spans_free(&model->linked);
    free(model->collectives.items);
    free(model->critical_path.items);
    for (enum view view = 0; view < VIEWS; view++)
        view_free(&model->views[view]);
    xla_free(&model->xla);
    free(model->compilations.items);
    free(model->whole_trace);
    free(model->slices.items);
}
