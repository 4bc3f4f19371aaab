/* Puts a device's work on rows. It comes in any order, and what overlaps gets another row. */
#pragma once

#include "base/map.h"
#include "record/record.h"
#include "timeline/emitter.h"

struct stream_row;

/* Set the emitter and zero the rest. */
struct streams {
    struct emitter *emitter;
    ARRAY(struct stream_row) rows;
    struct map positions; /* from a device and tid to a position plus one */
    bool is_named[RECORD_MAX_DEVICES];
};

struct stream_place {
    int64_t device;
    int64_t stream; /* SIDETRACE_UNSET for the whole device */
    bool is_wait;
};

/* Sets the span's pid and tid. */
void streams_send(struct streams *streams, struct stream_place place, struct trace_event *span);
void streams_free(struct streams *streams);
