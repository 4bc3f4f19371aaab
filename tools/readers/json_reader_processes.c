#include "readers/json_reader_processes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct text json_metadata_text(const struct trace_event *event, const char *key)
{
    for (size_t at = 0; at < event->arg_count; at++)
        if (event->args[at].type == SIDETRACE_ARG_TEXT && text_is(event->args[at].key, key))
            return event->args[at].text;
    return TEXT("");
}

static struct json_process *process_of(struct json_processes *processes, int64_t pid)
{
    size_t place = map_get(&processes->positions, (uint64_t)pid);
    if (place > 0)
        return &processes->all.items[place - 1];
    struct json_process *process = ARRAY_PUSH(&processes->all);
    if (!process || !map_put(&processes->positions, (uint64_t)pid, processes->all.count))
        return NULL;
    process->pid = pid;
    return process;
}

static void set_text(struct buffer *buffer, struct text text)
{
    buffer->length = 0;
    buffer_add(buffer, text.bytes, text.length);
}

static void note_work(struct json_process *process, struct text category)
{
    process->has_events = true;
    if (text_is(category, "kernel") || text_starts(category, "gpu_") ||
        text_is(category, "mtia_ccp_events"))
        process->has_device_work = true;
    else if (text_is(category, "cpu_op") || text_is(category, "user_annotation") ||
             text_is(category, "cuda_runtime") || text_is(category, "python_function"))
        process->has_host_work = true;
}

int json_processes_note(struct json_processes *processes, const struct json_entry *entry)
{
    const struct trace_event *event = &entry->event;
    struct json_process *process = process_of(processes, event->pid);
    if (!process)
        return -ENOMEM;
    if (entry->has_pid_title && !process->is_titled) {
        process->is_titled = true;
        set_text(&process->name, buffer_text(&entry->pid_title));
    }
    if (entry->phase != 'M')
        note_work(process, event->category);
    else if (text_is(event->name, "process_name"))
        set_text(&process->name, json_metadata_text(event, "name"));
    else if (text_is(event->name, "process_labels"))
        set_text(&process->label, json_metadata_text(event, "labels"));
    return process->name.failed || process->label.failed ? -ENOMEM : 0;
}

static bool is_labelled_gpu(const struct json_process *process)
{
    return text_starts(buffer_text(&process->label), "GPU");
}

static bool is_device(const struct json_process *process)
{
    return !process->has_host_work && (process->has_device_work || is_labelled_gpu(process));
}

/* How likely it is to be the process that was recorded. */
static int likelihood_of(const struct json_process *process)
{
    if (is_device(process))
        return 0;
    return 1 + 8 * process->has_host_work + 4 * text_is(buffer_text(&process->label), "CPU") +
           2 * (!process->is_titled && process->pid >= 0) + process->has_events;
}

void json_processes_describe(const struct json_processes *processes, struct trace_info *info)
{
    const struct json_process *best = NULL;
    for (size_t at = 0; at < processes->all.count; at++) {
        const struct json_process *process = &processes->all.items[at];
        if (info->report.pid > 0 ? process->pid == info->report.pid
                                 : likelihood_of(process) > (best ? likelihood_of(best) : 0))
            best = process;
    }
    if (best) {
        info->report.pid = best->pid;
        copy_text(info->process.name, sizeof info->process.name, buffer_text(&best->name));
    } else if (info->report.pid <= 0) {
        info->report.pid = SPARE_PID_OFFSET - 1; /* no device's, and no real process's */
    }
}

int json_processes_send(const struct json_processes *processes, const struct trace_info *info,
                        struct event_consumer *consumer)
{
    int err = 0;
    for (size_t at = 0; at < processes->all.count && err == 0; at++) {
        const struct json_process *process = &processes->all.items[at];
        /* Kineto names sixteen devices, used or not. */
        if (process->pid == info->report.pid || !process->has_events)
            continue;
        struct trace_event event = {.kind = EVENT_CHILD_NAME,
                                    .category = TEXT(""),
                                    .name = buffer_text(&process->name),
                                    .pid = process->pid,
                                    .start_ns = info->start_ns,
                                    .self_ns = SIDETRACE_UNSET};
        char title[32];
        if (is_device(process)) {
            snprintf(title, sizeof title, "GPU %" PRId64, process->pid % SPARE_PID_OFFSET);
            event.kind = EVENT_DEVICE_NAME;
            event.name = process->label.length > 0 ? buffer_text(&process->label) : text_of(title);
        }
        err = consumer->event(consumer, &event);
    }
    return err;
}

void json_processes_free(struct json_processes *processes)
{
    for (size_t at = 0; at < processes->all.count; at++) {
        buffer_free(&processes->all.items[at].name);
        buffer_free(&processes->all.items[at].label);
    }
    free(processes->all.items);
    map_free(&processes->positions);
}
