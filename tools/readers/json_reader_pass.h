/* One pass over a JSON trace, from its text to the events of a consumer. */
#pragma once

#include "base/error.h"
#include "readers/json_reader_async.h"
#include "readers/json_reader_pairs.h"
#include "readers/json_reader_pieces.h"
#include "readers/json_reader_processes.h"

struct json_pass {
    /* The caller's. */
    struct event_consumer *consumer;
    const struct json_read_options *options;
    int64_t base_ns;
    /* Asked once, if times seem to need a base that the file has not yet given. May be NULL. */
    int64_t (*find_base)(const struct json_pass *pass);

    /* What it found. */
    struct trace_info info;
    struct json_processes processes;
    bool has_events;
    int64_t untimed; /* events left out for having no time */
    int64_t foreign; /* and for a phase that the model lacks */
    int consumer_error;

    struct json json;
    struct json_entry entry;
    struct json_pairs pairs;
    struct json_async async;
    struct map named_rows;
    struct buffer member;
    int64_t first_ns; /* these three are without the base */
    int64_t named_ns; /* of the earliest metadata event */
    int64_t last_ns;
    int64_t reported_position;
    struct json_pieces pieces;
};

/* NULL without memory. */
struct json_pass *json_pass_new(struct event_consumer *consumer,
                                const struct json_read_options *options);
/* Sends everything but the names of processes. */
void json_pass_run(struct json_pass *pass, int fd);
/* Gives the error that ended the pass, or else 0 with any warning in its info. */
int json_pass_explain(struct json_pass *pass, const char *path, struct error *error);
void json_pass_free(struct json_pass *pass);
