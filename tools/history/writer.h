/* Appends to the history of one rank on one host, and thins it when it is full. A lock on the file
 * keeps other writers out. Functions give 0 or a negative errno; after an error, only close it. */
#pragma once

#include <limits.h>

#include "history/file.h"

struct history_writer {
    const char *directory;
    int64_t rank;
    char host[72];
    char path[PATH_MAX];
    int fd;
    size_t size, row_count, capture_count; /* of the file */
    struct history_rows pending;
};

/* Continues the file that an earlier process of this rank has left, if that is sound and free. */
int history_writer_open(struct history_writer *writer, const char *directory, int64_t rank,
                        const char *host);
/* It may wait in memory until the next flush. */
int history_writer_add(struct history_writer *writer, const struct history_row *row);
int history_writer_add_capture(struct history_writer *writer,
                               const struct history_capture *capture);
/* -ENOENT if the file has been removed or replaced. */
int history_writer_flush(struct history_writer *writer);
/* Without a flush. */
void history_writer_close(struct history_writer *writer);

bool history_is_being_written(int fd);
