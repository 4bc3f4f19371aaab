/* Keeps the newest traces of each rank, and deletes only files that it was told of. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"

struct own_file {
    char *path;
    int64_t rank;
    struct stat as_written;
};

/* Set `keep` and zero the rest. */
struct rotation {
    int64_t keep;                 /* of each rank; 0 for all */
    ARRAY(struct own_file) files; /* oldest first */
};

/* `as_written` is from when the trace was new. */
void rotation_add(struct rotation *rotation, const char *path, int64_t rank,
                  const struct stat *as_written);
