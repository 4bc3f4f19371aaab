/* The process that reads a long job's steps, and does all that is slow with them. */
#pragma once

#include "base/error.h"
#include "monitor/options.h"

/* `sockets` is the sockets' directory, and `job` the job's name. It sets MONITOR_VARIABLE. */
int monitor_start(struct monitor_options *options, const char *sockets, const char *job,
                  struct error *error);
