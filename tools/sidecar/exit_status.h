/* How a process that is not our child has ended. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

enum { STATUS_UNKNOWN = -1 };

/* The status as `wait` gives it, or STATUS_UNKNOWN. Before Linux 6.15 it is gone once the parent
 * has waited, so ask early. `watch` is from process_watch, or -1. */
int exit_status_read(pid_t pid, int watch);
/* The same, once the process has finished dying, for which it waits a bounded time. */
int exit_status_await(pid_t pid, int watch);
/* One sentence. */
void exit_status_describe(char *text, size_t size, int status);
