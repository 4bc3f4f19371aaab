/* Writes a journal's blocks, up to its size limit. One thread uses it. */
#pragma once

#include "base/buffer.h"
#include "base/own_fds.h"
#include "journal/encoder.h"
#include "journal/event_counts.h"
#include "journal/format.h"
#include "model/trace.h"
#include "record/pool.h"

#define JOURNAL_MIN_SIZE (8 * KIB)

struct journal_writer {
    struct own_fd file;
    int64_t max_size;
    int64_t written;
    int64_t reserved_size; /* kept free for the final checkpoint and report */
    struct buffer pending;
    struct encoder encoder;
    struct event_counts event_counts;
    int64_t dropped; /* events that came after the journal filled or failed */
    bool is_full;
    int error; /* a negative errno; nothing is written after it */
};

void journal_writer_init(struct journal_writer *writer, struct own_fd file, int64_t max_size,
                         uint32_t version);
/* Leaves the descriptor open. */
void journal_writer_free(struct journal_writer *writer);

/* The last info wins. One whose report has an outcome says that the journal is whole. */
void journal_add_info(struct journal_writer *writer, const struct trace_info *info);
void journal_add_checkpoint(struct journal_writer *writer, const struct checkpoint *checkpoint);
/* A pool_visitor. */
void journal_add_records(void *journal_writer, const struct thread_identity *thread,
                         const struct slot *slots, size_t count);
/* A top-level key of the trace, of less than a record's size. */
void journal_add_metadata(struct journal_writer *writer, const char *key, struct text json,
                          uint64_t ticks);
/* Appends the whole journal of a child process. False if it does not fit, or on an error. */
bool journal_add_child(struct journal_writer *writer, const char *path);
/* All of it or, if that does not fit, none; the journal is then full. */
void journal_add_xspace(struct journal_writer *writer, struct text xspace);
void journal_flush(struct journal_writer *writer);
