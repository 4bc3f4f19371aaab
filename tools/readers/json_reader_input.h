/* The text of a JSON file, piece by piece: inflated, and without a byte-order mark. A file of ours
 * in Perfetto's format gives the JSON of the same trace. */
#pragma once

#include <zlib.h>

#include "readers/pftrace_decoder.h"

struct json_input {
    int fd;
    int64_t size;     /* 0 for a pipe. A file's own position is not used, so passes can overlap */
    int64_t position; /* in the file */
    size_t mark_length;
    bool has_begun;
    bool is_gzip;
    bool is_inside_member;
    bool holds_n; /* kept back from the last piece */
    z_stream stream;
    struct pftrace_decoder *pftrace; /* or NULL */
    size_t pftrace_taken;            /* of its JSON */
    int error;                       /* 0 or a negative errno */
    const char *damage;              /* NULL, or why the bytes give no text */
    unsigned char packed[64 * KIB];
};

/* How far the input has come, and what it has met. */
struct json_input_status {
    int64_t position;
    int64_t damage_position;
    size_t mark_length;
    const char *damage;
    int error;
    bool is_gzip;
    bool is_pftrace;
    bool is_inside_member;
};

/* The input must be zeroed. */
void json_input_open(struct json_input *input, int fd);
/* The next piece, as json_refill wants it. It lies in `room`, which has at least 8 bytes. */
struct text json_input_next(struct json_input *input, char *room, size_t size);
struct json_input_status json_input_status(const struct json_input *input);
void json_input_close(struct json_input *input);
