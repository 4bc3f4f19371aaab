/* Writes encoded events in order of time, with an end for each span. An end closes the innermost
 * span of its track, so a span that crosses another goes to a lane: a track under its row. */
#include <stdlib.h>

#include "writers/perfetto.h"

enum { MAX_LANE_TRIES = 64, EVENTS_PER_PROGRESS = 1 << 12 };
enum { TRACK_MERGING = 15, NEVER_MERGED = 2 };
/* The words of a sort key. At one time, parents precede children, and slices the flows to them. */
enum { KEY_START, KEY_ORDER };
enum { ORDER_NO_DURATION, ORDER_FLOW, ORDER_COUNTER }; /* a span has minus its duration */

struct perfetto_track {
    int64_t open_until_ns; /* the end of its innermost open span, or NEVER */
    int64_t next_lane;     /* a row's lanes are a ring, which the row enters at the last one used */
    int64_t last_start_ns; /* of a row's latest slice */
    int64_t last_place;    /* the track that took that slice */
};

struct perfetto_open_span {
    int64_t end_ns;
    int64_t number;
    int64_t track;
    int64_t parent_end_ns;
};

static struct perfetto_track *track_at(const struct perfetto_timeline *timeline, int64_t uuid)
{
    return &timeline->tracks.items[uuid - 1];
}

int64_t perfetto_add_track(struct perfetto_timeline *timeline)
{
    struct perfetto_track *track = ARRAY_PUSH(&timeline->tracks);
    if (!track) {
        perfetto_fail(timeline->packets, -ENOMEM);
        return 0;
    }
    *track = (struct perfetto_track){.open_until_ns = NEVER, .last_start_ns = NEVER};
    return (int64_t)timeline->tracks.count;
}

void perfetto_place(struct perfetto_timeline *timeline, int64_t track,
                    const struct trace_event *event, struct buffer *fields)
{
    int64_t order = event->kind == EVENT_SPAN      ? -MAX(event->duration_ns, 0)
                    : event->kind == EVENT_INSTANT ? ORDER_NO_DURATION
                    : event->kind == EVENT_COUNTER ? ORDER_COUNTER
                                                   : ORDER_FLOW;
    struct sort_key key = {{[KEY_START] = event->start_ns, [KEY_ORDER] = order}};
    buffer_add(fields, &track, sizeof track); /* not in the key, where it would break ties */
    if (fields->failed)
        perfetto_fail(timeline->packets, -ENOMEM);
    if (timeline->packets->file->error == 0)
        perfetto_fail(timeline->packets, sorter_add(&timeline->sorter, &key, buffer_text(fields)));
    fields->length = 0;
}

static void end_event(struct perfetto_timeline *timeline, int64_t track, int64_t time_ns)
{
    proto_add_integer(&timeline->packets->pending, TRACK_EVENT_TRACK, track);
    perfetto_end_timed_packet(timeline->packets, (uint64_t)time_ns - (uint64_t)timeline->now_ns);
    timeline->now_ns = time_ns;
}

static bool ends_before(const struct perfetto_open_span *a, const struct perfetto_open_span *b)
{
    return a->end_ns != b->end_ns ? a->end_ns < b->end_ns : a->number > b->number;
}

static void open_span(struct perfetto_timeline *timeline, int64_t track, int64_t end_ns)
{
    struct perfetto_open_span span = {end_ns, timeline->taken, track,
                                      track_at(timeline, track)->open_until_ns};
    if (!ARRAY_PUSH(&timeline->open)) {
        perfetto_fail(timeline->packets, -ENOMEM);
        return;
    }
    struct perfetto_open_span *heap = timeline->open.items;
    size_t at = timeline->open.count - 1;
    for (; at > 0 && ends_before(&span, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = span;
    track_at(timeline, track)->open_until_ns = end_ns;
}

static void close_next_span(struct perfetto_timeline *timeline)
{
    struct perfetto_open_span *heap = timeline->open.items;
    proto_add_integer(perfetto_begin_packet(timeline->packets, PACKET_EVENT), TRACK_EVENT_TYPE,
                      TYPE_END);
    end_event(timeline, heap->track, heap->end_ns);
    track_at(timeline, heap->track)->open_until_ns = heap->parent_end_ns;

    size_t count = --timeline->open.count;
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && ends_before(&heap[child + 1], &heap[child]);
        if (ends_before(&heap[count], &heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
}

static int64_t add_lane(struct perfetto_timeline *timeline, int64_t row)
{
    int64_t lane = perfetto_add_track(timeline);
    if (lane == 0)
        return row;
    int64_t before = track_at(timeline, row)->next_lane;
    track_at(timeline, lane)->next_lane = before ? track_at(timeline, before)->next_lane : lane;
    if (before)
        track_at(timeline, before)->next_lane = lane;

    struct buffer *out = perfetto_begin_packet(timeline->packets, PACKET_TRACK);
    proto_add_integer(out, TRACK_UUID, lane);
    proto_add_integer(out, TRACK_PARENT, row);
    proto_add_string(out, TRACK_NAME, TEXT("overlapping"));
    proto_add_integer(out, TRACK_MERGING, NEVER_MERGED); /* or flows would not find its slices */
    perfetto_end_packet(timeline->packets);
    return lane;
}

static int64_t find_room(struct perfetto_timeline *timeline, int64_t row, int64_t end_ns)
{
    if (end_ns <= track_at(timeline, row)->open_until_ns)
        return row;
    int64_t lane = track_at(timeline, row)->next_lane;
    for (int tries = 0; lane != 0 && end_ns > track_at(timeline, lane)->open_until_ns; tries++)
        lane = tries < MAX_LANE_TRIES ? track_at(timeline, lane)->next_lane : 0;
    if (lane == 0)
        lane = add_lane(timeline, row);
    track_at(timeline, row)->next_lane = lane;
    return lane;
}

static int64_t place_slice(struct perfetto_timeline *timeline, int64_t row, int64_t start_ns,
                           int64_t duration_ns)
{
    int64_t end_ns;
    if (__builtin_add_overflow(start_ns, duration_ns, &end_ns))
        end_ns = NEVER;
    int64_t track = find_room(timeline, row, end_ns);
    if (duration_ns > 0)
        open_span(timeline, track, end_ns);
    track_at(timeline, row)->last_start_ns = start_ns;
    track_at(timeline, row)->last_place = track;
    return track;
}

static int write_event(void *context, const struct sort_key *key, struct text fields)
{
    struct perfetto_timeline *timeline = context;
    int64_t start_ns = key->words[KEY_START];
    int64_t order = key->words[KEY_ORDER];
    int64_t track;
    fields.length -= sizeof track;
    memcpy(&track, fields.bytes + fields.length, sizeof track);
    if (timeline->taken++ == 0)
        timeline->now_ns = MIN(start_ns, 0); /* the format has no negative times */

    /* A flow may still hold on to a span at the very time that it ends. */
    while (timeline->open.count > 0 &&
           (timeline->open.items->end_ns < start_ns ||
            (timeline->open.items->end_ns == start_ns && order != ORDER_FLOW)))
        close_next_span(timeline);
    if (order <= ORDER_NO_DURATION)
        track = place_slice(timeline, track, start_ns, -order);
    else if (order == ORDER_FLOW && track_at(timeline, track)->last_start_ns == start_ns)
        track = track_at(timeline, track)->last_place;
    buffer_add(perfetto_begin_packet(timeline->packets, PACKET_EVENT), fields.bytes, fields.length);
    end_event(timeline, track, start_ns);

    struct event_consumer *consumer = timeline->consumer;
    int err = timeline->packets->file->error;
    return err == 0 && consumer->progress && timeline->taken % EVENTS_PER_PROGRESS == 0
               ? consumer->progress(consumer, 1)
               : err;
}

int perfetto_write_timeline(struct perfetto_timeline *timeline, struct event_consumer *consumer)
{
    timeline->consumer = consumer;
    int err = sorter_drain(&timeline->sorter, write_event, timeline);
    while (err == 0 && timeline->open.count > 0)
        close_next_span(timeline);
    return err ? err : perfetto_flush(timeline->packets);
}

void perfetto_timeline_free(struct perfetto_timeline *timeline)
{
    sorter_free(&timeline->sorter);
    free(timeline->tracks.items);
    free(timeline->open.items);
}
