/* Runs a program for the monitor, as it would have run in the user's shell. */
#pragma once

#include "base/buffer.h"

struct child {
    char *const *words; /* the first is a path */
    char *const *environment;
    const char *directory;
    struct text input;
    struct buffer *output; /* or NULL: standard error gets it */
    int64_t timeout_ns;    /* after which its process group is killed */
};

/* Its status as from waitpid, -ETIMEDOUT, or another negative errno. */
int child_run(const struct child *child);
