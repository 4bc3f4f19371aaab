/* A file, plain or gzipped, that replaces the older one of its name only once it is whole. */
#pragma once

#include <limits.h>
#include <zlib.h>

#include "base/error.h"
#include "base/own_fds.h"
#include "writers/write_behind.h"

struct outfile {
    const char *path;
    char temporary[PATH_MAX];
    struct own_fd own;
    bool compresses;
    z_stream deflater;
    int error; /* the first, as a negative errno */
    /* While it has bytes, the members above are its thread's. */
    struct write_behind behind;
};

/* Makes missing directories. The path must outlive the file. */
int outfile_open(struct outfile *file, const char *path, bool compress, struct error *error);
int outfile_write(struct outfile *file, struct text bytes);
/* The same, but another thread may write them meanwhile, and a later call then gives their error.
 * The buffer is left empty, and still has room. */
int outfile_take(struct outfile *file, struct buffer *bytes);
/* Changes bytes that were written before, in a file that is not compressed. */
int outfile_overwrite(struct outfile *file, int64_t offset, struct text bytes);
/* Puts the file in place if `keep` is set and all went well. Returns file->error. */
int outfile_close(struct outfile *file, bool keep, struct error *error);
