/* Writes the event stream as Kineto's Chrome-trace JSON. */
#pragma once

#include "base/json_emit.h"
#include "model/trace.h"
#include "writers/json_metadata.h"
#include "writers/outfile.h"

enum { JSON_LONGEST_ROW = 64 };

/* The last event's pid and tid, as they are written. */
struct json_row {
    int64_t pid;
    int64_t tid;
    size_t length;
    char text[JSON_LONGEST_ROW];
};

/* Set the file and zero the rest. */
struct json_writer {
    struct outfile *file;
    struct buffer pending;
    struct json_emitter top_level; /* into `pending`, as are the entries of traceEvents */
    struct buffer devices;
    struct json_metadata metadata;
    struct job_facts job;
    struct json_row row;
    int64_t base_ns;
    int64_t start_ns;
    bool has_entries;
};

/* Each returns 0 or a negative errno. */
int json_writer_begin(struct json_writer *writer, const struct trace_info *info);
int json_writer_event(struct json_writer *writer, const struct trace_event *event);
int json_writer_end(struct json_writer *writer);
void json_writer_free(struct json_writer *writer);

/* Parts that other formats keep as JSON too. The second adds an item of `deviceProperties`. */
void json_add_distributed_info(struct json_emitter *json, const char *key,
                               const struct trace_info *info);
int json_add_device(struct buffer *out, const struct trace_event *device);
