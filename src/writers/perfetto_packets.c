/* Frames Perfetto's packets, all of one sequence, and writes them in compressed batches. */
#include "writers/perfetto.h"

enum { BATCH_SIZE = 256 * KIB }; /* Perfetto asks for packets under 512 KB */
enum { ONLY_SEQUENCE = 1, STATE_CLEARED = 1, DEFAULT_CLOCK = 58 };
enum { CLOCKS_CLOCK = 1, CLOCKS_PRIMARY };
enum { CLOCK_FIELD_ID = 1, CLOCK_FIELD_TIME, CLOCK_FIELD_IS_INCREMENTAL };
enum { WALL_CLOCK = 1, STEPPING_CLOCK = 64 };

void perfetto_fail(struct perfetto_packets *packets, int err)
{
    if (packets->file->error == 0)
        packets->file->error = err;
}

int perfetto_flush(struct perfetto_packets *packets)
{
    struct buffer *out = &packets->compressed;
    uLongf size = compressBound(packets->pending.length);
    out->length = 0;
    size_t packet = proto_begin(out, TRACE_PACKET);
    size_t batch = proto_begin(out, PACKET_COMPRESSED);
    if (!packets->pending.failed && buffer_reserve(out, size) &&
        compress2((Bytef *)out->bytes + out->length, &size, (Bytef *)packets->pending.bytes,
                  packets->pending.length, Z_BEST_SPEED) == Z_OK)
        out->length += size;
    else
        out->failed = true;
    proto_end(out, batch);
    proto_end(out, packet);
    packets->pending.length = 0;
    if (out->failed)
        perfetto_fail(packets, -ENOMEM);
    return outfile_write(packets->file, buffer_text(out));
}

struct buffer *perfetto_begin_packet(struct perfetto_packets *packets, unsigned message)
{
    if (packets->pending.length >= BATCH_SIZE)
        perfetto_flush(packets);
    packets->packet = proto_begin(&packets->pending, TRACE_PACKET);
    proto_add_integer(&packets->pending, PACKET_SEQUENCE, ONLY_SEQUENCE);
    packets->message = proto_begin(&packets->pending, message);
    return &packets->pending;
}

void perfetto_end_packet(struct perfetto_packets *packets)
{
    proto_end(&packets->pending, packets->message);
    proto_end(&packets->pending, packets->packet);
}

static void end_packet_with(struct perfetto_packets *packets, unsigned field, int64_t value)
{
    proto_end(&packets->pending, packets->message);
    proto_add_integer(&packets->pending, field, value);
    proto_end(&packets->pending, packets->packet);
}

void perfetto_end_timed_packet(struct perfetto_packets *packets, uint64_t step_ns)
{
    end_packet_with(packets, PACKET_TIME, (int64_t)step_ns);
}

static void add_clock(struct buffer *out, int64_t id)
{
    size_t clock = proto_begin(out, CLOCKS_CLOCK);
    proto_add_integer(out, CLOCK_FIELD_ID, id);
    proto_add_integer(out, CLOCK_FIELD_TIME, 0);
    proto_add_integer(out, CLOCK_FIELD_IS_INCREMENTAL, id == STEPPING_CLOCK);
    proto_end(out, clock);
}

void perfetto_begin_sequence(struct perfetto_packets *packets)
{
    struct buffer *out = perfetto_begin_packet(packets, PACKET_DEFAULTS);
    proto_add_integer(out, DEFAULT_CLOCK, STEPPING_CLOCK);
    end_packet_with(packets, PACKET_FLAGS, STATE_CLEARED);

    perfetto_begin_packet(packets, PACKET_CLOCKS);
    add_clock(out, WALL_CLOCK);
    add_clock(out, STEPPING_CLOCK);
    proto_add_integer(out, CLOCKS_PRIMARY, WALL_CLOCK);
    perfetto_end_packet(packets);

    /* Left plain, since viewers tell the format from a file's first bytes. */
    if (out->failed)
        perfetto_fail(packets, -ENOMEM);
    outfile_write(packets->file, buffer_text(out));
    out->length = 0;
}

void perfetto_packets_free(struct perfetto_packets *packets)
{
    buffer_free(&packets->pending);
    buffer_free(&packets->compressed);
}
