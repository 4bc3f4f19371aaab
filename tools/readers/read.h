/* Reads a trace of any format, which its contents tell, not its name. */
#pragma once

#include "base/error.h"
#include "model/trace.h"
#include "writers/format.h"

/* A descriptor, or a negative errno. */
int trace_open(const char *path, struct error *error);
/* FORMAT_JSON also if it is gzipped, or a pipe. It consumes nothing. */
enum format trace_format(int fd, const char *path);
/* Reads it all, but keeps only the info. */
int trace_read_info(const char *path, struct trace_info *info, struct error *error);
int trace_read(const char *path, struct event_consumer *consumer, struct trace_info *info,
               struct error *error);
