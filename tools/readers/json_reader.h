/* Reads a Chrome-trace JSON file, plain or gzipped, ours or Kineto's. */
#pragma once

#include "base/error.h"
#include "model/trace.h"

/* A consumer with `begin` gets the whole info there, and the names of processes before other
 * events. Any other gets those names last. `path` is for messages. */
int json_read(int fd, const char *path, struct event_consumer *consumer, struct trace_info *info,
              struct error *error);

struct json_read_options;

/* The same, for tests that divide the work in other ways. */
int json_read_with(const struct json_read_options *options, int fd, const char *path,
                   struct event_consumer *consumer, struct trace_info *info, struct error *error);
