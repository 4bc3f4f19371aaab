/* A thread that writes one buffer while its owner fills the next. A zeroed one has no thread yet.
 */
#pragma once

#include <semaphore.h>

#include "base/buffer.h"

typedef void bytes_writer(void *context, struct text bytes);

struct write_behind {
    bool has_thread;
    bool is_busy;
    size_t written; /* by the owner itself, before the thread */
    /* These three are the thread's from a post of `given` until its post of `done`. */
    struct buffer bytes;
    bytes_writer *write; /* NULL ends the thread */
    void *context;
    sem_t given, done;
};

/* Until the next write_behind_wait, `write` may be running. Call that before this, too. */
void write_behind_give(struct write_behind *behind, struct buffer *bytes, bytes_writer *write,
                       void *context);
void write_behind_wait(struct write_behind *behind);
void write_behind_end(struct write_behind *behind);
