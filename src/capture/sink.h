/* Where a source puts events that it learns of late, even while the next capture is recording. */
#pragma once

#include "capture/window.h"
#include "record/appender.h"
#include "runtime/lock.h"
#include "sidetrace_source.h"

struct sidetrace_sink {
    /* Guards the rest. Only the window's lock is taken under it. */
    struct lock lock;
    struct appender appender;
    struct pool *pool; /* NULL once closed */
    /* Fixed. */
    struct pool *owner; /* mapped until every source has been released */
    struct window *window;
    uint64_t began_ticks;
    unsigned fork_depth;
};

void sink_init(struct sidetrace_sink *sink, struct pool *pool, struct window *window);
/* Both need the lock. 0, -ERANGE or -ENOBUFS. */
int sink_add_span(struct sidetrace_sink *sink, const struct sidetrace_timed_span *span);
int sink_add(struct sidetrace_sink *sink, const struct record_draft *draft);
/* Refuses all later events. */
void sink_close(struct sidetrace_sink *sink);
