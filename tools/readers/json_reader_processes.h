/* Which pid of a JSON trace is the process, which are devices, and what each is called. */
#pragma once

#include "base/map.h"
#include "readers/json_reader_entry.h"

struct json_process {
    int64_t pid;
    struct buffer name;
    struct buffer label;
    bool is_titled; /* its pid was a word */
    bool has_events;
    bool has_host_work;
    bool has_device_work;
};

/* A zeroed one is empty. */
struct json_processes {
    ARRAY(struct json_process) all;
    struct map positions; /* by pid, 1 + a position */
};

/* Learns from an entry of any phase. 0 or -ENOMEM. */
int json_processes_note(struct json_processes *processes, const struct json_entry *entry);
/* Sets the process's name, and its pid unless a report gave that. */
void json_processes_describe(const struct json_processes *processes, struct trace_info *info);
/* Sends the names of the others. */
int json_processes_send(const struct json_processes *processes, const struct trace_info *info,
                        struct event_consumer *consumer);
void json_processes_free(struct json_processes *processes);

/* The string that a metadata entry gives under this key, or an empty one. */
struct text json_metadata_text(const struct trace_event *event, const char *key);
