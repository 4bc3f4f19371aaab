/* Finds files that were installed with the command. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* The path of something relative to the command's directory. 0 or a negative errno. */
int installed_path(char path[PATH_MAX], const char *relative);
/* The real path of one of its shared libraries. False if it is not where an installer puts it. */
bool installed_library(char path[PATH_MAX], const char *file);
/* The Python beside the command, which is put in `room`; or else "python3". */
const char *installed_python(char room[PATH_MAX]);
