/* While an ordinary capture has the recorder, its drain copies the records into the ring. */
#pragma once

#include "base/map.h"
#include "record/appender.h"
#include "ring/ring.h"

/* Set the pool and zero the rest. */
struct ring_copy {
    struct pool *pool;
    struct map positions; /* from a thread's serial to a position plus one */
    ARRAY(struct appender) appenders;
    bool has_lost;
};

void ring_copy_add(struct ring_copy *copy, const struct thread_identity *thread,
                   const struct slot *slots, size_t count);
void ring_copy_end(struct ring_copy *copy);
