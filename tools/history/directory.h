/* The files of a history, read one rank at a time so that many ranks fit in memory. */
#pragma once

#include "base/error.h"
#include "history/file.h"

struct history_entry {
    int64_t rank;
    char *path;
};

struct history_directory {
    ARRAY(struct history_entry) entries; /* by rank */
    size_t next;
    struct buffer notes; /* of what could not be read; each ends with a NUL */
};

bool is_history_directory(const char *path);
/* Free it either way. */
int history_directory_open(struct history_directory *directory, const char *path,
                           struct error *error);
/* All files of the next rank as one, in order of time and with the latest host. Gives 1, 0 after
 * the last, or -ENOMEM. Free `rank` either way. */
int history_directory_next(struct history_directory *directory, struct history_file *rank);
void history_directory_free(struct history_directory *directory);
