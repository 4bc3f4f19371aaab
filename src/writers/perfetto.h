/* Perfetto's TrackEvent format, in three parts. perfetto_writer.c encodes each event and sends the
 * names and tracks that it needs. The format has no event with a duration, so perfetto_timeline.c
 * sorts them and gives each span its end. perfetto_packets.c frames and compresses. */
#pragma once

#include "base/protobuf.h"
#include "base/sorter.h"
#include "writers/perfetto_fields.h"
#include "writers/writer.h"

/* Set the file and zero the rest. The file keeps the first error. */
struct perfetto_packets {
    struct outfile *file;
    struct buffer pending;
    struct buffer compressed;
    size_t packet; /* where the open one and its one message began */
    size_t message;
};

void perfetto_fail(struct perfetto_packets *packets, int err);
/* Comes first. A packet's time is then the step from the one before, and at first from 1970. */
void perfetto_begin_sequence(struct perfetto_packets *packets);
/* Between these two, the fields of the packet's message are added to the returned buffer. */
struct buffer *perfetto_begin_packet(struct perfetto_packets *packets, unsigned message);
void perfetto_end_packet(struct perfetto_packets *packets);
/* In place of perfetto_end_packet. */
void perfetto_end_timed_packet(struct perfetto_packets *packets, uint64_t step_ns);
int perfetto_flush(struct perfetto_packets *packets);
void perfetto_packets_free(struct perfetto_packets *packets);

struct perfetto_track;
struct perfetto_open_span;

/* Set the packets and the sorter, and zero the rest. */
struct perfetto_timeline {
    struct perfetto_packets *packets;
    struct sorter sorter;
    ARRAY(struct perfetto_track) tracks;   /* a track's uuid is its position plus one */
    ARRAY(struct perfetto_open_span) open; /* a heap, with the next to end on top */
    struct event_consumer *consumer;
    int64_t now_ns;
    int64_t taken;
};

/* The uuid of a new track, or 0 after a failure. */
int64_t perfetto_add_track(struct perfetto_timeline *timeline);
/* `fields` are those of a TrackEvent, without its track. The buffer is left empty. */
void perfetto_place(struct perfetto_timeline *timeline, int64_t track,
                    const struct trace_event *event, struct buffer *fields);
int perfetto_write_timeline(struct perfetto_timeline *timeline, struct event_consumer *consumer);
void perfetto_timeline_free(struct perfetto_timeline *timeline);
