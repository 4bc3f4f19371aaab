/* Where the trace of a request from dynolog goes. Anyone who reaches the daemon names that path. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* Kineto's name for `log_file`, without symbolic links. It is an error if that is not a file below
 * `allowed`, in a directory that exists and that no other user can swap for a link. */
int output_path_find(char path[PATH_MAX], const char *log_file, const char *allowed, int pid,
                     struct error *error);
/* Kineto's default name, in `allowed`. */
int output_path_default(char path[PATH_MAX], const char *allowed, int pid, struct error *error);
