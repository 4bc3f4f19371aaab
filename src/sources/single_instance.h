/* Keeps a process to one copy of the library.
 *
 * Linking and importing find a loaded copy by its soname. NVTX loads a path instead, and that of
 * `sidetrace run` may belong to another installation than the job's own. */
#pragma once

#include "base/util.h"

#define LIBRARY_FILE "libsidetrace.so.0"
#define NVTX_VARIABLE "NVTX_INJECTION64_PATH"

static inline bool path_is_our_library(const char *path)
{
    const char *slash = strrchr(path, '/');
    return text_starts(text_of(slash ? slash + 1 : path), "libsidetrace.so");
}

/* True if another copy was loaded before this one, which must then leave everything to it. That
 * takes an NVTX call from a constructor that runs ahead of the first copy's. */
bool instance_is_redundant(void);
/* The handle of the copy that was loaded first, or NULL. `scope` is RTLD_LOCAL or RTLD_GLOBAL. */
void *instance_open_first(int scope);
