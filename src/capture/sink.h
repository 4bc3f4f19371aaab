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
    struct appender sample_appender; /* a ring gives up their chunks first */
    struct pool *pool;               /* NULL once closed */
    int64_t lost;                    /* what sources have reported */
    struct text xspace;              /* allocated; the drain's once the sink is closed */
    /* Fixed. */
    struct pool *owner; /* mapped until every source has been released */
    struct window *window;
    uint64_t began_ticks;
    unsigned fork_depth;
    bool takes_xspace; /* it has a drain, and a journal of a version with a place for one */
};

void sink_init(struct sidetrace_sink *sink, struct pool *pool, struct window *window);
/* Refuses all later events. */
void sink_close(struct sidetrace_sink *sink);
