#include "analysis/model.h"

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

int model_add(struct model *model, const struct trace_event *event, enum call_kind kind)
{
    bool may_be_named = kind <= CALL_ANNOTATION && !text_starts(event->name, "a");
    if (may_be_named && text_is(event->name, COMPILE_SPAN) && add_compilation(model, event) != 0)
        return -ENOMEM;
    if (may_be_named && (text_starts(event->name, "gloo:") || text_starts(event->name, "nccl:") ||
                         text_starts(event->name, "mpi:")))
        note_collective(model, event);
    if (kind >= CALL_DEVICE_WORK && kind <= CALL_OTHER &&
        xla_add(&model->xla, &model->threads.strings, event, kind) != 0)
        return -ENOMEM;
    return threads_add(&model->threads, event, kind);
}

static bool has_whole_step(const step_list *steps)
{
    for (size_t at = 0; at < steps->count; at++)
        if (steps->items[at].is_whole)
            return true;
    return false;
}

static void add_up(struct model *model, step_list *steps)
{
    size_t kept = 0;
    for (size_t at = 0; at < model->slices.count; at++) {
        const struct slice *slice = &model->slices.items[at];
        if (slice->phase == PHASE_DATA && slice->step != model->whole_trace)
            steps->items[slice->step - steps->items].data_wait_ns += slice->time_ns;
        if (!slice->step->is_whole)
            continue;
        model->phases_ns[slice->phase] =
            saturating_add(model->phases_ns[slice->phase], slice->time_ns);
        model->slices.items[kept++] = *slice;
    }
    model->slices.count = kept;
}

struct frame_times {
    int64_t all_ns;
    int64_t training_ns; /* in operators of the modules, backward passes and optimizers it calls */
};

static bool runs_training(const struct frame_times *times, const struct frame *frame)
{
    return times[frame->position].training_ns > times[frame->position].all_ns / 4;
}

static const struct frame *line_of(const struct frame_times *times, const struct frame *stack)
{
    const struct frame *line = stack;
    while (line != stack->shown && !runs_training(times, line->caller))
        line = line->caller;
    return line->caller == stack->shown && !runs_training(times, line) ? stack->shown : line;
}

static int find_lines(struct model *model)
{
    struct frame_times *times = calloc(model->threads.frames.frames.count + 1, sizeof *times);
    if (!times)
        return -ENOMEM;
    ARRAY_EACH (slice, &model->slices) {
        bool is_around_entry = false;
        for (const struct frame *frame = slice->stack; frame; frame = frame->caller) {
            is_around_entry |= frame == slice->stack->entry;
            struct frame_times *sum = &times[frame->position];
            sum->all_ns = saturating_add(sum->all_ns, slice->time_ns);
            if (!slice->is_python && is_around_entry)
                sum->training_ns = saturating_add(sum->training_ns, slice->time_ns);
        }
    }
    ARRAY_EACH (slice, &model->slices)
        if ((slice->cause == CAUSE_PYTHON || slice->cause == CAUSE_WAIT) && slice->stack &&
            slice->stack->shown)
            slice->line = line_of(times, slice->stack);
    free(times);
    return 0;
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

static void measure_xla(struct model *model, const struct step_time *steps, size_t count)
{
    for (size_t at = 0; at < count; at++)
        if (steps[at].is_whole)
            model->xla_work_ns = saturating_add(
                model->xla_work_ns,
                intervals_length_within(&model->xla.times[XLA_WORKS], step_interval(&steps[at])));
}

int model_finish(struct model *model, step_list *steps, struct interval extent)
{
    struct threads *threads = &model->threads;
    if (threads_finish(threads) != 0 || xla_finish(&model->xla, &model->compilations) != 0)
        return -ENOMEM;
    const struct thread *training = model->training = threads_find_training(threads);
    if (!trains_with_xla(model))
        xla_free(&model->xla);
    model->has_operators = model->xla.times[XLA_WORKS].count > 0 ||
                           (training && (training->marks[MARK_KERNEL_OPERATOR].count > 0 ||
                                         training->marks[MARK_OPERATOR].count > 0));
    int err =
        slices_cut(&model->slices, threads, training, &model->xla, steps->items, steps->count);
    measure_xla(model, steps->items, steps->count);
    if (err == 0 && !has_whole_step(steps)) {
        model->whole_trace = malloc(sizeof *model->whole_trace);
        if (!model->whole_trace)
            return -ENOMEM;
        *model->whole_trace = (struct step_time){
            .start_ns = extent.start_ns, .duration_ns = interval_length(extent), .is_whole = true};
        err = slices_cut(&model->slices, threads, training, &model->xla, model->whole_trace, 1);
        measure_xla(model, model->whole_trace, 1);
    }
    add_up(model, steps);
    threads_free_marks(threads);
    xla_free(&model->xla);
    free_runs_of_calls(threads);
    return err ? err : find_lines(model);
}

void model_free(struct model *model)
{
    threads_free(&model->threads);
    xla_free(&model->xla);
    free(model->compilations.items);
    free(model->whole_trace);
    free(model->slices.items);
}
