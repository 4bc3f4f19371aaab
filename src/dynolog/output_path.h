/* Where the trace of a request from dynolog goes. Anyone who reaches the daemon names that path. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* Kineto's name for `log_file`, without symbolic links. It is an error if that is not a file below
 * `allowed`, in a folder that exists and that no other user can swap for a link. */
int placement_find(char path[PATH_MAX], const char *log_file, const char *allowed, int pid,
                   struct fault *fault);
/* Kineto's default name, in `allowed`. */
int placement_default(char path[PATH_MAX], const char *allowed, int pid, struct fault *fault);
