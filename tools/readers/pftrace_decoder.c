#include "readers/pftrace_decoder.h"

#include <stdlib.h>
#include <zlib.h>

#include "base/json_emit.h"
#include "base/json_pull.h"
#include "base/proto_reader.h"
#include "writers/perfetto_fields.h"

/* A batch is 256 KiB and one more event. */
#define MAX_PACKET_SIZE (128 * MIB)
#define DAMAGED "a packet is damaged"

/* A span's members wait in `open` until its end, each followed by a struct open_span. */
struct pftrace_track {
    int64_t pid;
    int64_t tid;
    struct text counter; /* its title: the name, a space and the key */
    struct buffer open;
};

struct open_span {
    size_t length;
    int64_t start_ns;
};

bool pftrace_is_ours(struct text start)
{
    /* The first packet, which chooses our clock. */
    return text_starts(start, "\x0a\x0a\x50\x01\xda\x03\x03\xd0\x03\x40\x68\x01");
}

/* The last of that number; zero if there is none. */
static struct proto_field field_of(struct text message, uint32_t number)
{
    struct proto_field found = {.bytes = TEXT("")};
    for (struct proto_field field; proto_next(&message, &field);)
        if (field.number == number)
            found = field;
    found.bytes = found.type == WIRE_LENGTH ? found.bytes : TEXT("");
    return found;
}

static struct text keep(struct pftrace_decoder *decoder, struct text text)
{
    const struct text *kept = string_table_intern(&decoder->strings, text);
    decoder->has_failed |= !kept;
    return kept ? *kept : TEXT("");
}

static void read_interned(struct pftrace_decoder *decoder, struct text tables)
{
    for (struct proto_field entry; proto_next(&tables, &entry);) {
        const struct text **text = entry.type == WIRE_LENGTH ? ARRAY_PUSH(&decoder->texts) : NULL;
        decoder->has_failed |=
            entry.type == WIRE_LENGTH &&
            (!text ||
             !(*text = string_table_intern(&decoder->strings,
                                           field_of(entry.bytes, INTERNED_STRING).bytes)) ||
             !map_put(&decoder->interned,
                      field_of(entry.bytes, INTERNED_ID).value << 5 ^ entry.number,
                      decoder->texts.count));
    }
}

static struct text interned(const struct pftrace_decoder *decoder, enum interned_table table,
                            uint64_t id)
{
    uint64_t position = map_get(&decoder->interned, id << 5 ^ table);
    return position != 0 ? *decoder->texts.items[position - 1] : TEXT("");
}

static struct json_emitter begin_event(struct buffer *out, char phase,
                                       const struct pftrace_track *track)
{
    struct json_emitter json = json_compact(out, json_add_text);
    json_emit_object(&json, NULL);
    json_emit_text(&json, "ph", (struct text){&phase, 1});
    json_emit_integer(&json, "pid", track->pid);
    json_emit_integer(&json, "tid", track->tid);
    return json;
}

static struct pftrace_track *track_of(struct pftrace_decoder *decoder, uint64_t uuid)
{
    if (uuid - 1 < decoder->tracks.count)
        return &decoder->tracks.items[uuid - 1];
    decoder->damage = DAMAGED;
    return NULL;
}

/* A counter's track gets its number before that of its process, so a few may be passed over. */
static void read_track(struct pftrace_decoder *decoder, struct text message)
{
    uint64_t uuid = field_of(message, TRACK_UUID).value;
    while (uuid > decoder->tracks.count && uuid <= decoder->tracks.count + 2 &&
           !decoder->has_failed)
        decoder->has_failed = !ARRAY_PUSH(&decoder->tracks);
    uint64_t parent_uuid = field_of(message, TRACK_PARENT).value;
    struct pftrace_track *track = track_of(decoder, uuid);
    const struct pftrace_track *parent = parent_uuid ? track_of(decoder, parent_uuid) : NULL;
    if (track && parent) {
        track->pid = parent->pid;
        track->tid = parent->tid;
        track->counter = keep(decoder, field_of(message, TRACK_NAME).bytes);
    }
    if (!track || parent_uuid)
        return;
    bool is_thread = field_of(message, TRACK_THREAD).number != 0;
    struct text owner = field_of(message, is_thread ? TRACK_THREAD : TRACK_PROCESS).bytes;
    struct text name = field_of(owner, is_thread ? OWNER_THREAD_NAME : OWNER_PROCESS_NAME).bytes;
    track->pid = (int32_t)field_of(owner, OWNER_PID).value;
    track->tid = (int32_t)field_of(owner, OWNER_TID).value;
    if (name.length == 0)
        return;
    struct json_emitter json = begin_event(&decoder->json, 'M', track);
    json_emit_string(&json, "name", is_thread ? "thread_name" : "process_name");
    json_emit_object(&json, "args");
    json_emit_text(&json, "name", name);
    buffer_add_string(json.out, "}},");
}

static bool is_json(struct text text)
{
    struct json json;
    json_open_text(&json, text);
    json_skip(&json);
    return json_close(&json) == 0;
}

/* The format holds lists as strings. Any other key's may be a user's text, and stays one. */
static bool holds_list(struct text key)
{
    static const char *const keys[] = {"Input Dims",      "Input Strides", "Input type",
                                       "Concrete Inputs", "grid",          "block"};
    for (size_t at = 0; at < COUNT_OF(keys); at++)
        if (text_is(key, keys[at]))
            return true;
    return false;
}

static void add_real(struct json_emitter *json, uint64_t bits)
{
    double real;
    memcpy(&real, &bits, sizeof real);
    json_emit_double(json, NULL, real);
}

static void add_arg(const struct pftrace_decoder *decoder, struct json_emitter *json,
                    struct text message)
{
    struct text key = TEXT("");
    struct proto_field value = {0};
    for (struct proto_field field; proto_next(&message, &field);) {
        if (field.number == ARG_KEY)
            key = interned(decoder, ARG_KEYS, field.value);
        else
            value = field;
    }
    struct text text =
        value.number == ARG_STRING_ID ? interned(decoder, ARG_STRINGS, value.value) : TEXT("");
    json_emit_key(json, key);
    if (value.number == ARG_INT)
        json_emit_integer(json, NULL, (int64_t)value.value);
    else if (value.number == ARG_BOOL)
        json_emit_bool(json, NULL, value.value != 0);
    else if (value.number == ARG_DOUBLE)
        add_real(json, value.value);
    else if (holds_list(key) && text_starts(text, "[") && is_json(text))
        json_emit_raw(json, NULL, text);
    else
        json_emit_text(json, NULL, text);
}

/* Leaves the event's object open. */
static struct json_emitter add_slice(struct pftrace_decoder *decoder, struct buffer *out,
                                     char phase, const struct pftrace_track *track,
                                     struct text message)
{
    struct json_emitter json = begin_event(out, phase, track);
    uint64_t category = 0;
    uint64_t name = 0;
    json_emit_object(&json, "args");
    for (struct proto_field field; proto_next(&message, &field);) {
        category = field.number == TRACK_EVENT_CATEGORY ? field.value : category;
        name = field.number == TRACK_EVENT_NAME ? field.value : name;
        if (proto_is(&field, TRACK_EVENT_ARG, WIRE_LENGTH))
            add_arg(decoder, &json, field.bytes);
    }
    json_end_object(&json);
    json_emit_text(&json, "cat", interned(decoder, CATEGORIES, category));
    json_emit_text(&json, "name", interned(decoder, EVENT_NAMES, name));
    json_emit_fixed(&json, "ts", decoder->now_ns, 3);
    return json;
}

static void end_span(struct pftrace_decoder *decoder, struct pftrace_track *track, bool has_end)
{
    struct open_span span;
    if (track->open.length < sizeof span || track->open.failed) {
        decoder->damage = DAMAGED;
        track->open.length = 0;
        return;
    }
    memcpy(&span, track->open.bytes + track->open.length - sizeof span, sizeof span);
    track->open.length -= sizeof span + span.length;
    buffer_add(&decoder->json, track->open.bytes + track->open.length, span.length);
    buffer_add_string(&decoder->json, ",\"dur\":");
    buffer_add_fixed(&decoder->json, (int64_t)((uint64_t)decoder->now_ns - (uint64_t)span.start_ns),
                     3);
    buffer_add_string(&decoder->json, has_end ? "}," : ",\"args\":{\"unfinished\":true}},");
}

static void add_counter(struct pftrace_decoder *decoder, const struct pftrace_track *track,
                        struct text message)
{
    struct text title = track->counter.bytes ? track->counter : TEXT("");
    const char *space = memrchr(title.bytes, ' ', title.length);
    size_t length = space ? (size_t)(space - title.bytes) : title.length;
    struct json_emitter json = begin_event(&decoder->json, 'C', track);
    json_emit_text(&json, "name", (struct text){title.bytes, length});
    json_emit_fixed(&json, "ts", decoder->now_ns, 3);
    json_emit_object(&json, "args");
    json_emit_key(&json, text_from(title, MIN(length + 1, title.length)));
    struct proto_field real = field_of(message, TRACK_EVENT_DOUBLE);
    if (real.number != 0)
        add_real(&json, real.value);
    else
        json_emit_integer(&json, NULL, (int64_t)field_of(message, TRACK_EVENT_INT).value);
    buffer_add_string(json.out, "}},");
}

/* A span of no length has been written as an instant. */
static bool has_only_spans(struct text category)
{
    return text_is(category, "cpu_op") || text_is(category, "python_function") ||
           text_is(category, "kernel") || text_starts(category, "gpu_") ||
           text_starts(category, "cuda_");
}

static void read_event(struct pftrace_decoder *decoder, struct text message)
{
    struct pftrace_track *track = track_of(decoder, field_of(message, TRACK_EVENT_TRACK).value);
    uint64_t type = field_of(message, TRACK_EVENT_TYPE).value;
    if (!track)
        return;
    if (type == TYPE_BEGIN) {
        size_t start = track->open.length;
        add_slice(decoder, &track->open, 'X', track, message);
        struct open_span span = {track->open.length - start, decoder->now_ns};
        buffer_add(&track->open, &span, sizeof span);
        decoder->has_failed |= track->open.failed;
    } else if (type == TYPE_END) {
        end_span(decoder, track, true);
    } else if (type == TYPE_COUNTER) {
        add_counter(decoder, track, message);
    } else if (type == TYPE_INSTANT) {
        struct text category =
            interned(decoder, CATEGORIES, field_of(message, TRACK_EVENT_CATEGORY).value);
        add_slice(decoder, &decoder->json, has_only_spans(category) ? 'X' : 'i', track, message);
        buffer_add_string(&decoder->json, "},");
    } else {
        struct text flow = field_of(message, TRACK_EVENT_LEGACY).bytes;
        struct json_emitter json = add_slice(
            decoder, &decoder->json, (char)field_of(flow, LEGACY_PHASE).value, track, message);
        json_emit_integer(&json, "id", (int64_t)field_of(flow, LEGACY_ID).value);
        buffer_add_string(&decoder->json, "},");
    }
}

static void read_metadata(struct pftrace_decoder *decoder, struct text events)
{
    struct text entry = field_of(events, CHROME_METADATA).bytes;
    struct text value = field_of(entry, METADATA_STRING).bytes;
    if (!is_json(value))
        return;
    struct json_emitter json = json_compact(&decoder->members, json_add_text);
    json.needs_comma = true;
    json_emit_key(&json, field_of(entry, METADATA_NAME).bytes);
    json_emit_raw(&json, NULL, value);
}

static void inflate_batch(struct pftrace_decoder *decoder, struct text packed)
{
    struct buffer *batch = &decoder->batch;
    z_stream stream = {.next_in = (Bytef *)packed.bytes, .avail_in = (uInt)packed.length};
    int status = inflateInit2(&stream, MAX_WBITS);
    batch->length = decoder->batch_taken = 0;
    while (status == Z_OK && batch->length < MAX_PACKET_SIZE && buffer_reserve(batch, 256 * KIB)) {
        stream.next_out = (Bytef *)batch->bytes + batch->length;
        stream.avail_out = 256 * KIB;
        status = inflate(&stream, Z_NO_FLUSH);
        batch->length += 256 * KIB - stream.avail_out;
    }
    inflateEnd(&stream);
    if (status != Z_STREAM_END)
        decoder->damage = DAMAGED;
}

static void read_packet(struct pftrace_decoder *decoder, struct text packet, bool is_in_batch)
{
    decoder->now_ns = (int64_t)((uint64_t)decoder->now_ns + field_of(packet, PACKET_TIME).value);
    for (struct proto_field field; proto_next(&packet, &field);) {
        if (proto_is(&field, PACKET_EVENT, WIRE_LENGTH))
            read_event(decoder, field.bytes);
        else if (proto_is(&field, PACKET_INTERNED, WIRE_LENGTH))
            read_interned(decoder, field.bytes);
        else if (proto_is(&field, PACKET_TRACK, WIRE_LENGTH))
            read_track(decoder, field.bytes);
        else if (proto_is(&field, PACKET_CHROME_EVENTS, WIRE_LENGTH))
            read_metadata(decoder, field.bytes);
        else if (proto_is(&field, PACKET_COMPRESSED, WIRE_LENGTH) && !is_in_batch)
            inflate_batch(decoder, field.bytes);
    }
    if (packet.length > 0)
        decoder->damage = DAMAGED;
}

bool pftrace_decode_next(struct pftrace_decoder *decoder)
{
    if (!decoder->has_begun)
        buffer_add_string(&decoder->json, "{\"baseTimeNanoseconds\":0,\"traceEvents\":[");
    decoder->has_begun = true;
    if (decoder->damage || pftrace_has_failed(decoder))
        return false;
    bool is_in_batch = decoder->batch_taken < decoder->batch.length;
    struct buffer *bytes = is_in_batch ? &decoder->batch : &decoder->file;
    size_t *taken = is_in_batch ? &decoder->batch_taken : &decoder->file_taken;
    struct text rest = text_from(buffer_text(bytes), *taken);
    struct text after = rest;
    struct proto_field packet;
    bool is_whole = proto_next(&after, &packet);
    if (is_whole ? !proto_is(&packet, TRACE_PACKET, WIRE_LENGTH)
                 : is_in_batch || rest.length > MAX_PACKET_SIZE) {
        decoder->damage = DAMAGED;
    } else if (is_whole) {
        *taken += rest.length - after.length;
        read_packet(decoder, packet.bytes, is_in_batch);
        decoder->position +=
            is_in_batch || decoder->damage ? 0 : (int64_t)(rest.length - after.length);
    } else if (*taken > 0) {
        memmove(bytes->bytes, rest.bytes, rest.length);
        bytes->length = rest.length;
        *taken = 0;
    }
    return is_whole && !decoder->damage;
}

bool pftrace_finish(struct pftrace_decoder *decoder)
{
    bool is_whole = decoder->file_taken == decoder->file.length;
    ARRAY_EACH (track, &decoder->tracks)
        for (; track->open.length > 0; is_whole = false)
            end_span(decoder, track, false);
    buffer_add_string(&decoder->json, "{}]");
    buffer_add(&decoder->json, decoder->members.bytes, decoder->members.length);
    buffer_add_byte(&decoder->json, '}');
    decoder->has_ended = true;
    return is_whole;
}

bool pftrace_has_failed(const struct pftrace_decoder *decoder)
{
    return decoder->has_failed || decoder->file.failed || decoder->json.failed ||
           decoder->batch.failed || decoder->members.failed;
}

void pftrace_decoder_free(struct pftrace_decoder *decoder)
{
    ARRAY_EACH (track, &decoder->tracks)
        buffer_free(&track->open);
    free(decoder->tracks.items);
    free((void *)decoder->texts.items);
    buffer_free(&decoder->file);
    buffer_free(&decoder->json);
    buffer_free(&decoder->batch);
    buffer_free(&decoder->members);
    string_table_free(&decoder->strings);
    map_free(&decoder->interned);
}
