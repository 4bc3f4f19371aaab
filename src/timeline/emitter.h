/* Hands events to the consumer, and finds rows for spans that do not nest on a thread's own. */
#pragma once

#include "base/buffer.h"
#include "model/trace.h"

/* Times on a row are kept this far apart. Viewers read them as doubles, which can be off by a
 * nanosecond, and would then see spans that touch as overlapping. */
#define TIME_GAP_NS 4

struct emitter {
    struct event_consumer *consumer;
    int64_t pid;
    int64_t made_rows;
    int error; /* the first; no event is sent after it */
};

struct lane {
    int64_t tid;
    int64_t start_ns;
    int64_t end_ns;
};

/* Rows that share a title. A zeroed group is empty, and `items` is the owner's to free. */
typedef struct {
    struct lane *items;
    size_t count;
    size_t capacity;
    size_t turn; /* which of the rows beyond the preferred ones is tried next */
} lane_group;

void emitter_fail(struct emitter *emitter, int error);
void emitter_send(struct emitter *emitter, struct trace_event *event);
/* The same for an event whose pid is set, such as one on a device's row. */
void emitter_send_as_placed(struct emitter *emitter, const struct trace_event *event);
void emitter_name_row(struct emitter *emitter, int64_t tid, struct text title);
/* Gives the tid of a new row. */
int64_t emitter_add_row(struct emitter *emitter, struct text title);
/* Sends a span on a row of the group where it overlaps nothing, adding a row if none is found. */
void emitter_send_on_lane(struct emitter *emitter, lane_group *lanes, struct text title,
                          struct trace_event *span);
