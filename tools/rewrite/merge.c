/* Two passes over each trace. The first finds its processes and its largest id, so that all can be
 * given numbers and titles before the second sends an event. */
#include "rewrite/merge.h"

#include <inttypes.h>
#include <stdlib.h>

#include "analysis/correlation.h"
#include "analysis/passes.h"
#include "base/arithmetic.h"
#include "base/map.h"
#include "model/report.h"
#include "writers/xspace.h"

/* Above every pid that Linux gives, and those of devices. */
#define FIRST_MADE_PID (INT64_C(2) * SPARE_PID_OFFSET)
/* A larger id is a hash or an address, which no multiple of the stride will make another's. */
#define LARGEST_COUNTED_ID INT64_C(1000000000000000)

struct process {
    int64_t pid;
    int64_t merged_pid;
    bool is_device;
    bool has_events;
    char name[128];
};

struct input {
    const char *path;
    size_t position;
    int64_t rank;
    int64_t clock_offset_ns;
    int64_t main_pid;
    bool shares_rank;
    ARRAY(struct process) processes;
    struct map positions; /* from a pid to a position plus one */
};

struct merger {
    struct passes passes; /* first, so that the consumer is the merger */
    const struct merge *merge;
    struct input *inputs;
    struct input *input; /* the one being read */
    int64_t earliest_ns; /* of the starts in that one */
    int64_t latest_ns;
    int64_t id_stride;
    ARRAY(struct trace_arg) args;
    struct buffer title;
};

static struct process *find_process(const struct input *input, int64_t pid)
{
    uint64_t known = map_get(&input->positions, (uint64_t)pid);
    return known != 0 ? &input->processes.items[known - 1] : NULL;
}

static int64_t add_wrapping(int64_t value, uint64_t addend)
{
    return (int64_t)((uint64_t)value + addend);
}

/* ---- The survey ---- */

static struct process *note_process(struct input *input, int64_t pid)
{
    struct process *process = find_process(input, pid);
    if (process)
        return process;
    process = ARRAY_PUSH(&input->processes);
    if (!process || !map_put(&input->positions, (uint64_t)pid, input->processes.count))
        return NULL;
    process->pid = pid;
    return process;
}

static void note_id(struct merger *merger, int64_t id)
{
    while (id < LARGEST_COUNTED_ID && id >= merger->id_stride)
        merger->id_stride *= 10; /* so that the last digits stay the original's */
}

static int survey_event(struct event_consumer *consumer, const struct trace_event *event)
{
    struct merger *merger = (struct merger *)consumer;
    if (event->kind == EVENT_DEVICE || event->kind == EVENT_METADATA)
        return 0;
    struct process *process = note_process(merger->input, event->pid);
    if (!process)
        return -ENOMEM;
    process->is_device |= event->kind == EVENT_DEVICE_NAME || is_launched_work(event);
    if (event->kind == EVENT_DEVICE_NAME || event->kind == EVENT_CHILD_NAME)
        copy_text(process->name, sizeof process->name, event->name);
    if (event->kind > EVENT_FLOW_END)
        return 0;
    process->has_events = true;
    merger->earliest_ns = MIN(merger->earliest_ns, event->start_ns);
    merger->latest_ns = MAX(merger->latest_ns, event->start_ns);
    note_id(merger, event->id);
    note_id(merger, correlation_of(event));
    return 0;
}

static int survey(struct merger *merger, struct input *input, struct trace_info *merged,
                  struct error *error)
{
    struct trace_info info;
    merger->input = input;
    merger->earliest_ns = NEVER;
    merger->latest_ns = -LARGEST_TIME_NS;
    int err = passes_read(&merger->passes, input->path, &info, error);
    if (err)
        return err;
    merger->merge->on_trace(merger->merge->context, input->path, &info);
    input->rank = info.report.rank;
    input->clock_offset_ns = info.report.clock_offset_ns;
    input->main_pid = info.report.pid;
    struct process *main_process = find_process(input, info.report.pid);
    if (main_process && !main_process->is_device) {
        COPY_STRING(main_process->name, info.process.name);
        main_process->has_events = true; /* a rank that did nothing is worth seeing */
    }
    if (merger->earliest_ns != NEVER) {
        int64_t earliest_ns = saturating_subtract(merger->earliest_ns, input->clock_offset_ns);
        if (earliest_ns < -LARGEST_TIME_NS ||
            saturating_subtract(merger->latest_ns, input->clock_offset_ns) > LARGEST_TIME_NS)
            return error_set(error, -ERANGE, "%s: its clock offset puts a time out of range",
                             input->path);
        merged->start_ns = MIN(merged->start_ns, earliest_ns);
    }
    if (info.process.world_size > merged->process.world_size)
        merged->process = info.process;
    if (!job_facts_are_known(&merged->job))
        merged->job = info.job;
    return 0;
}

/* ---- Numbers and titles ---- */

static int compare_inputs(const void *first, const void *second)
{
    const struct input *a = first;
    const struct input *b = second;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static void order_inputs(struct input *inputs, size_t count)
{
    qsort(inputs, count, sizeof *inputs, compare_inputs);
    for (size_t at = 1; at < count; at++)
        if (inputs[at].rank == inputs[at - 1].rank)
            inputs[at].shares_rank = inputs[at - 1].shares_rank = true;
}

/* Devices are numbered through, and their count is returned. */
static int64_t number_devices(const struct merger *merger)
{
    int64_t count = 0;
    for (const struct input *input = merger->inputs; input < merger->inputs + merger->merge->count;
         input++)
        for (size_t at = 0; at < input->processes.count; at++)
            if (input->processes.items[at].is_device && input->processes.items[at].has_events)
                input->processes.items[at].merged_pid = count++;
    return count;
}

/* A process keeps its pid if that is free. */
static int number_hosts(const struct merger *merger, int64_t device_count)
{
    struct map taken = {0};
    int64_t next_made = FIRST_MADE_PID;
    int err = 0;
    for (const struct input *input = merger->inputs; input < merger->inputs + merger->merge->count;
         input++) {
        for (size_t at = 0; at < input->processes.count; at++) {
            struct process *process = &input->processes.items[at];
            if (process->is_device)
                continue;
            bool is_free = process->pid >= device_count && process->pid < FIRST_MADE_PID &&
                           map_get(&taken, (uint64_t)process->pid) == 0;
            process->merged_pid = is_free ? process->pid : next_made++;
            if (!map_put(&taken, (uint64_t)process->merged_pid, 1))
                err = -ENOMEM;
        }
    }
    map_free(&taken);
    return err;
}

static struct text title_of(struct merger *merger, struct text name)
{
    struct buffer *title = &merger->title;
    title->length = 0;
    buffer_printf(title, "rank %" PRId64, merger->input->rank);
    if (merger->input->shares_rank)
        buffer_printf(title, " (%s)", merger->input->path);
    buffer_add_string(title, name.length > 0 ? ": " : "");
    buffer_add(title, name.bytes, name.length);
    return buffer_text(title);
}

/* ---- Sending ---- */

static int send(struct merger *merger, const struct trace_event *event)
{
    struct event_consumer *output = merger->passes.output;
    return merger->title.failed ? -ENOMEM : output->event(output, event);
}

static int name_processes(struct merger *merger)
{
    const struct input *input = merger->input;
    int err = 0;
    for (size_t at = 0; err == 0 && at < input->processes.count; at++) {
        const struct process *process = &input->processes.items[at];
        if (process->has_events)
            err = send(merger,
                       &(struct trace_event){
                           .kind = process->is_device ? EVENT_DEVICE_NAME : EVENT_CHILD_NAME,
                           .category = process->pid == input->main_pid ? TEXT("CPU") : TEXT(""),
                           .name = title_of(merger, text_of(process->name)),
                           .pid = process->merged_pid});
    }
    return err;
}

static int64_t merged_id(const struct merger *merger, int64_t id)
{
    return add_wrapping(id,
                        (uint64_t)(merger->input - merger->inputs) * (uint64_t)merger->id_stride);
}

static const struct process *find_device(const struct input *input, int64_t device)
{
    const struct process *process = find_process(input, device);
    if (!process || !process->is_device)
        process = find_process(input, add_wrapping(device, SPARE_PID_OFFSET));
    return process && process->is_device && process->has_events ? process : NULL;
}

static bool is_id(struct text key)
{
    return text_is(key, "correlation") || text_is(key, "wait_on_cuda_event_record_corr_id") ||
           text_is(key, "external id");
}

/* Returns 1 for the properties of a device that did no work. */
static int renumber_args(struct merger *merger, struct trace_event *event)
{
    const char *device_key = event->kind == EVENT_DEVICE ? "id"
                             : is_launched_work(event)   ? "device"
                                                         : NULL;
    merger->args.count = 0;
    for (size_t at = 0; at < event->arg_count; at++) {
        struct trace_arg *arg = ARRAY_PUSH(&merger->args);
        if (!arg)
            return -ENOMEM;
        *arg = event->args[at];
        if (arg->type != SIDETRACE_ARG_INT)
            continue;
        if (is_id(arg->key) && arg->integer > 0)
            arg->integer = merged_id(merger, arg->integer);
        if (!device_key || !text_is(arg->key, device_key))
            continue;
        const struct process *device = find_device(merger->input, arg->integer);
        if (device)
            arg->integer = device->merged_pid;
        else if (event->kind == EVENT_DEVICE)
            return 1;
    }
    event->args = merger->args.items;
    return 0;
}

static int send_event(struct event_consumer *consumer, const struct trace_event *original)
{
    struct merger *merger = (struct merger *)consumer;
    struct trace_event event = *original;
    if (event.kind == EVENT_METADATA)
        return merger->input == merger->inputs ? send(merger, &event) : 0;
    if (event.kind != EVENT_DEVICE) {
        const struct process *process = find_process(merger->input, event.pid);
        if (!process || !process->has_events || event.kind == EVENT_CHILD_NAME ||
            event.kind == EVENT_DEVICE_NAME)
            return 0;
        event.pid = process->merged_pid;
    }
    if (event.kind == EVENT_ROW_NAME && merger->merge->is_for_xspace)
        event.name = title_of(merger, event.name);
    if (event.id != 0 || event.kind == EVENT_FLOW_START || event.kind == EVENT_FLOW_END)
        event.id = merged_id(merger, event.id);
    event.start_ns = add_wrapping(event.start_ns, -(uint64_t)merger->input->clock_offset_ns);
    int status = renumber_args(merger, &event);
    return status == 0 ? send(merger, &event) : MIN(status, 0);
}

static int begin_output(struct merger *merger, struct trace_info *info, struct error *error)
{
    order_inputs(merger->inputs, merger->merge->count);
    int64_t device_count = number_devices(merger);
    if (merger->merge->is_for_xspace && device_count >= MAX_PLANES)
        return error_set(error, -ERANGE,
                         "these traces have %" PRId64
                         " GPUs, and an XSpace file holds %d; use .pftrace",
                         device_count, MAX_PLANES - 1);
    info->report.rank = merger->inputs->rank;
    info->start_ns = info->start_ns == NEVER ? 0 : info->start_ns;
    int err = number_hosts(merger, device_count);
    if (err == 0)
        err = merger->passes.output->begin(merger->passes.output, info);
    return err ? error_system(error, err, "cannot merge") : 0;
}

static int make_passes(struct merger *merger, struct trace_info *info, struct error *error)
{
    const struct merge *merge = merger->merge;
    int err = 0;
    static const char *const id_args[] = {"correlation", "External id", NULL};
    merger->passes.consumer =
        (struct event_consumer){.event = survey_event, .wanted_args = id_args};
    for (size_t at = 0; err == 0 && at < merge->count; at++) {
        merger->inputs[at] = (struct input){.path = merge->paths[at], .position = at};
        err = survey(merger, &merger->inputs[at], info, error);
    }
    if (err == 0)
        err = begin_output(merger, info, error);
    merger->passes.consumer = (struct event_consumer){.event = send_event};
    for (size_t at = 0; err == 0 && at < merge->count; at++) {
        struct trace_info unused;
        merger->input = &merger->inputs[at];
        err = name_processes(merger);
        err = err ? error_system(error, err, "cannot merge %s", merger->input->path)
                  : passes_read(&merger->passes, merger->input->path, &unused, error);
    }
    return err;
}

int merge_read(struct event_producer *producer, struct event_consumer *consumer,
               struct trace_info *info, struct error *error)
{
    const struct merge *merge = (struct merge *)producer;
    *info = (struct trace_info){.start_ns = NEVER};
    report_init(&info->report);
    info->report.pid = SIDETRACE_UNSET; /* no process is the main one */
    struct merger merger = {
        .passes = {.output = consumer, .count = 2 * merge->count},
        .merge = merge,
        .inputs = calloc(merge->count, sizeof(struct input)),
        .id_stride = 1,
    };
    if (!merger.inputs)
        return error_system(error, -ENOMEM, "cannot merge");
    int err = make_passes(&merger, info, error);
    for (size_t at = 0; at < merge->count; at++) {
        free(merger.inputs[at].processes.items);
        map_free(&merger.inputs[at].positions);
    }
    free(merger.inputs);
    free(merger.args.items);
    buffer_free(&merger.title);
    return err;
}
