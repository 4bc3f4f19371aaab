/* Chooses where a capture's trace goes, and holds that path against other live captures. */
#pragma once

#include <limits.h>

#include "base/error.h"
#include "base/own_fds.h"
#include "runtime/identity.h"

struct destination {
    char output[PATH_MAX];
    char journal[PATH_MAX];
    struct own_fd file; /* the empty journal; its lock is the claim */
};

/* `requested` is an absolute file, or a directory unless `is_file`. */
int destination_claim(struct destination *destination, const char *requested,
                      const struct process_identity *process, bool add_rank, bool is_file,
                      struct error *error);
/* Gives up the claim. The journal stays. */
void destination_release(struct destination *destination);
