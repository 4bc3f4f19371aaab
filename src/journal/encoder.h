/* Turns records in memory into a journal's bytes. A zeroed encoder has defined no name. */
#pragma once

#include "base/buffer.h"
#include "journal/event_counts.h"
#include "record/pool.h"

struct encoder {
    uint32_t *references; /* by name: 0, or the bytes that refer to it */
    uint32_t definitions;
    bool has_taken_back;
    bool is_version_1;
    struct buffer scratch;
    int64_t left_out; /* events that version 1 cannot hold */
};

/* Adds the payload of one block of records, counts them, and returns the first record that is not
 * in it. It stops once `out` has `enough` bytes, and takes back records that bring it above
 * `max_size`; no more may be encoded after that. Without memory it marks `out` as failed. */
const struct slot *encoder_add_block(struct encoder *encoder, struct event_counts *event_counts,
                                     struct buffer *out, const struct thread_identity *thread,
                                     const struct slot *first, const struct slot *end,
                                     size_t enough, size_t max_size);
void encoder_free(struct encoder *encoder);
