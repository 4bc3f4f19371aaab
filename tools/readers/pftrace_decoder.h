/* Turns a file that perfetto_writer.c wrote into Chrome's JSON, a packet at a time. It knows only
 * the parts of Perfetto's format that are used there. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "base/string_table.h"

struct pftrace_track;

/* A zeroed one is ready. */
struct pftrace_decoder {
    struct buffer file; /* the caller appends the next bytes */
    struct buffer json; /* and takes this away */
    int64_t position;   /* in the file, of the first packet that has not been decoded */
    const char *damage; /* or NULL */
    bool has_ended;

    bool has_begun;
    bool has_failed;
    size_t file_taken;
    struct buffer batch; /* of packets, inflated */
    size_t batch_taken;
    struct buffer members; /* of the top level, which follow the events */
    struct string_table strings;
    struct map interned; /* from a table and an id to a position in `texts` plus one */
    ARRAY(const struct text *) texts;
    ARRAY(struct pftrace_track) tracks;
    int64_t now_ns;
};

/* From a file's first bytes. */
bool pftrace_is_ours(struct text start);
/* False if it needs more bytes, or has met damage. */
bool pftrace_decode_next(struct pftrace_decoder *decoder);
/* Ends the JSON, once there are no more bytes. False if the file is cut short. */
bool pftrace_finish(struct pftrace_decoder *decoder);
/* For lack of memory. */
bool pftrace_has_failed(const struct pftrace_decoder *decoder);
void pftrace_decoder_free(struct pftrace_decoder *decoder);
