#include "timeline/streams.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* As in Kineto's traces. */
enum { WAIT_TID_OFFSET = 1000000 };
enum { MAX_REMEMBERED = 1 << 16 };

struct interval {
    int64_t start_ns;
    int64_t end_ns;
};

struct stream_row {
    ARRAY(struct interval) taken; /* in order, and apart */
    int64_t forgotten_until_ns;
    lane_group overflow;
};

/* Takes the interval if it is free. */
static bool claim(struct stream_row *row, struct interval wanted)
{
    if (row->taken.count == MAX_REMEMBERED) {
        row->taken.count /= 2;
        row->forgotten_until_ns = row->taken.items[row->taken.count - 1].end_ns;
        memcpy(row->taken.items, row->taken.items + row->taken.count,
               row->taken.count * sizeof wanted);
    }
    size_t at = row->taken.count;
    while (at > 0 && row->taken.items[at - 1].start_ns >= wanted.end_ns)
        at--;
    int64_t free_from_ns = at > 0 ? row->taken.items[at - 1].end_ns : row->forgotten_until_ns;
    if (wanted.start_ns < free_from_ns || !ARRAY_PUSH(&row->taken))
        return false;
    struct interval *place = &row->taken.items[at];
    memmove(place + 1, place, (row->taken.count - 1 - at) * sizeof wanted);
    *place = wanted;
    return true;
}

static struct text title_of(char *title, size_t size, struct stream_place place, const char *more)
{
    if (place.stream == SIDETRACE_UNSET)
        snprintf(title, size, "device waits%s", more);
    else
        snprintf(title, size, "stream %" PRId64 "%s%s", place.stream, place.is_wait ? " waits" : "",
                 more);
    return text_of(title);
}

static struct stream_row *row_for(struct streams *streams, struct stream_place place, int64_t tid)
{
    char title[64];
    uint64_t key = (uint64_t)tid * RECORD_MAX_DEVICES + (uint64_t)place.device;
    uint64_t known = map_get(&streams->positions, key);
    if (known != 0)
        return &streams->rows.items[known - 1];
    if (!streams->is_named[place.device]) {
        snprintf(title, sizeof title, "GPU %" PRId64, place.device);
        emitter_send(streams->emitter,
                     &(struct trace_event){.kind = EVENT_DEVICE_NAME, .name = text_of(title)});
    }
    streams->is_named[place.device] = true;
    emitter_name_row(streams->emitter, tid, title_of(title, sizeof title, place, ""));
    struct stream_row *row = ARRAY_PUSH(&streams->rows);
    return row && map_put(&streams->positions, key, streams->rows.count) ? row : NULL;
}

void streams_send(struct streams *streams, struct stream_place place, struct trace_event *span)
{
    struct emitter *emitter = streams->emitter;
    int64_t host_pid = emitter->pid;
    emitter->pid = place.device + (place.device == host_pid ? SPARE_PID_OFFSET : 0);
    span->tid = place.stream + (place.is_wait ? WAIT_TID_OFFSET : 0);
    struct stream_row *row = row_for(streams, place, span->tid);
    char title[64];
    if (!row)
        emitter_fail(emitter, -ENOMEM);
    else if (claim(row, (struct interval){span->start_ns, span->start_ns + span->duration_ns}))
        emitter_send(emitter, span);
    else
        emitter_send_on_lane(emitter, &row->overflow,
                             title_of(title, sizeof title, place, " overlapping"), span);
    emitter->pid = host_pid;
}

void streams_free(struct streams *streams)
{
    for (size_t at = 0; at < streams->rows.count; at++) {
        free(streams->rows.items[at].taken.items);
        free(streams->rows.items[at].overflow.items);
    }
    free(streams->rows.items);
    map_free(&streams->positions);
}
