/* Processes that `sidetrace run` leaves beside the job. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* One that serves the node's TCP port until this process ends. */
int sidecar_start(const char *address, const char *token_file, struct error *error);

int sidecar_fork(void (*run)(pid_t job), struct error *error);
/* Ignores the job's signals, and closes its other descriptors: whoever reads its output waits for
 * every keeper of its pipes. */
void sidecar_let_go(const char *name, const int *kept, size_t count);
/* A descriptor that is readable once the job has ended; -1 before Linux 5.3. */
int sidecar_watch(pid_t job);
