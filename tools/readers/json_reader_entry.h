/* One object of a trace's event array, whatever its phase, age and order of keys. */
#pragma once

#include "base/string_table.h"
#include "readers/json_reader_keys.h"
#include "readers/json_reader_values.h"

/* A zeroed one is ready, and can be read into again and again. */
struct json_entry {
    char phase;               /* 0 if it has none that is one letter */
    struct trace_event event; /* but for its kind, and without the file's base time */
    bool has_time;
    int64_t flow_id;   /* also that of an async event */
    bool has_local_id; /* which counts only within its process */
    bool has_flow_in;  /* a span says itself that a flow ends in it, or starts */
    bool has_flow_out;
    bool has_pid_title; /* the pid was a word, and is now a number made from it */
    bool has_tid_title;
    bool has_met_title; /* even one that does not count, which may still have taken a number */
    struct buffer pid_title;
    struct buffer tid_title;
    struct buffer category;
    struct buffer name;
    struct arg_list args;
    struct string_table row_ids; /* the numbers given to such words so far */
    struct map taken_row_ids;
    const char *const *wanted;
    uint64_t wanted_lengths[256]; /* by a key's first byte, a bit for each length */
    bool skips_flows;
    struct json_keys keys;
    struct json_keys arg_keys;
};

/* Takes the consumer's wishes, before the first is read. */
void json_entry_init(struct json_entry *entry, const struct event_consumer *consumer);
/* After an error the entry is not to be used. */
void json_entry_read(struct json_entry *entry, struct json *json);
/* Reads an object of `deviceProperties`. */
void json_entry_read_device(struct json_entry *entry, struct json *json);
void json_entry_free(struct json_entry *entry);

/* Field by field, since GCC zeroes a whole event with an instruction that is slow to start. */
static inline void json_entry_clear(struct json_entry *entry)
{
    struct trace_event *event = &entry->event;
    entry->phase = 0;
    entry->flow_id = 0;
    entry->has_local_id = entry->has_flow_in = entry->has_flow_out = false;
    entry->has_time = entry->has_pid_title = entry->has_tid_title = entry->has_met_title = false;
    event->kind = EVENT_SPAN;
    event->category = event->name = TEXT("");
    event->pid = event->tid = event->start_ns = event->duration_ns = event->id = 0;
    event->self_ns = SIDETRACE_UNSET;
    event->is_clipped = event->is_unfinished = event->flow_goes_on = false;
    event->args = NULL;
    event->arg_count = 0;
    arg_list_clear(&entry->args);
}

/* Only its phase has been read. */
static inline bool json_entry_is_skipped(const struct json_entry *entry)
{
    return entry->skips_flows && (entry->phase == 's' || entry->phase == 'f');
}
