/* The bytes of one rank's history file, in the journal's blocks. docs/formats.md describes them. */
#pragma once

#include "history/row.h"

#define HISTORY_EXTENSION ".history"
#define HISTORY_MAGIC "\x89sidesteps\r\n"
#define HISTORY_VERSION 1

struct history_capture {
    int64_t rank;
    int64_t unix_ns;               /* when it was saved */
    int64_t first_step, last_step; /* or negative */
    char trigger[16];
    char *path;
};

/* A zeroed one is empty. */
struct history_file {
    int64_t rank; /* negative if the file does not say */
    char host[72];
    struct history_rows rows;
    ARRAY(struct history_capture) captures;
    size_t whole_size;   /* up to where it is cut, or all of it */
    size_t damaged_size; /* of what was passed over */
    bool is_cut;
};

void history_add_header(struct buffer *out, int64_t rank, const char *host);
void history_add_rows(struct buffer *out, const struct history_row *rows, size_t count);
void history_add_capture(struct buffer *out, const struct history_capture *capture);

/* Takes all that is readable, and trusts no byte. 0, -ENOMEM, or -EPROTO for a later version. */
int history_file_decode(struct history_file *file, struct text bytes);
/* Also any error of reading, and -EINVAL for what is not a plain file. Free `file` either way. */
int history_file_read(struct history_file *file, int fd);
void history_file_free(struct history_file *file);
