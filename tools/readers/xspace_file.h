/* An .xplane.pb file, from XLA or from sidetrace. */
#pragma once

#include "base/error.h"
#include "model/trace.h"

int xspace_file_read(int fd, const char *path, struct event_consumer *consumer,
                     struct trace_info *info, struct error *error);
