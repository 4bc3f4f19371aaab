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
    char text[128 * KIB];
};

/* The input must be zeroed. */
void json_input_open(struct json_input *input, int fd);
/* A json_refill. */
size_t json_input_next(void *context, const char **bytes);
void json_input_close(struct json_input *input);
