/* The newest samples, in about a mebibyte. A sample keeps only the frames that differ from its
 * thread's sample before it. */
#pragma once

#include "base/buffer.h"
#include "record/appender.h"

enum { LOG_BLOCKS = 16, LOG_THREADS = 16 };

/* A zeroed one is empty. */
struct sample_log {
    struct buffer blocks[LOG_BLOCKS]; /* each can be read without the others */
    size_t newest;
    struct buffer stacks[LOG_THREADS]; /* the newest block's last, by the remainder of the tid */
    struct buffer scratch;
};

/* A sample_consumer. Without memory it forgets the newest block. */
void sample_log_add(void *sample_log, const struct record_draft *sample);
/* Appends the slots of the RECORD_SAMPLEs that overlap that time, oldest first. Their ticks are
 * `from_ns`. */
void sample_log_read(const struct sample_log *log, int64_t from_ns, int64_t until_ns,
                     struct buffer *slots);
void sample_log_free(struct sample_log *log);
