/* Reads a Chrome-trace JSON file, plain or gzipped, ours or Kineto's. */
#pragma once

#include "base/error.h"
#include "model/trace.h"

/* A consumer with `begin` gets the whole info there, and the names of processes before other
 * events. Any other gets those names last. `path` is for messages. */
int json_read(int fd, const char *path, struct event_consumer *consumer, struct trace_info *info,
              struct error *error);

/* How the work is divided. Tests change it, so that small files take the paths of large ones. */
struct json_read_options {
    size_t piece_size;         /* of text, and a multiple of 8 */
    int64_t min_parallel_size; /* less text is read on one thread */
    bool parses_all_ahead;     /* also the pieces that the pass is ready for */
};

int json_read_with(const struct json_read_options *options, int fd, const char *path,
                   struct event_consumer *consumer, struct trace_info *info, struct error *error);
