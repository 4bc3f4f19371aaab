#include "journal/decoder.h"

#include <stdlib.h>

#include "journal/format.h"
#include "journal/version_1.h"

static void fail(struct decoder *decoder, int error)
{
    if (decoder->error == 0)
        decoder->error = error;
    decoder->at = decoder->end;
}

__attribute__((noinline)) static uint64_t read_long_varint(struct decoder *decoder)
{
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && decoder->at < decoder->end; shift += 7) {
        unsigned char byte = *decoder->at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    fail(decoder, -EBADMSG);
    return 0;
}

static inline uint64_t read_varint(struct decoder *decoder)
{
    if (UNLIKELY(decoder->at == decoder->end || *decoder->at >= 0x80))
        return read_long_varint(decoder);
    return *decoder->at++;
}

/* The same for values that take one byte or more at random, which a branch would guess wrongly. */
static inline uint64_t read_uneven(struct decoder *decoder)
{
    uint64_t bytes = ~UINT64_C(0);
    if (decoder->end - decoder->at >= (ptrdiff_t)sizeof bytes)
        memcpy(&bytes, decoder->at, sizeof bytes);
    uint64_t stops = ~bytes & UINT64_C(0x8080808080808080);
    if (UNLIKELY(stops == 0))
        return read_long_varint(decoder);
    decoder->at += (unsigned)__builtin_ctzll(stops) / 8 + 1;
    bytes &= (stops ^ (stops - 1)) & UINT64_C(0x7f7f7f7f7f7f7f7f);
    /* Close the gaps between neighbours, then between pairs, then between fours. */
    bytes = (bytes & UINT64_C(0x007f007f007f007f)) | (bytes & UINT64_C(0x7f007f007f007f00)) >> 1;
    bytes = (bytes & UINT64_C(0x00003fff00003fff)) | (bytes & UINT64_C(0x3fff00003fff0000)) >> 2;
    return (bytes & 0x0fffffff) | bytes >> 32 << 28;
}

static inline uint64_t read_up_to(struct decoder *decoder, uint64_t limit)
{
    uint64_t value = read_varint(decoder);
    if (value <= limit)
        return value;
    fail(decoder, -EBADMSG);
    return 0;
}

static struct text read_bytes(struct decoder *decoder, uint64_t length)
{
    if (length > (uint64_t)(decoder->end - decoder->at)) {
        fail(decoder, -EBADMSG);
        return TEXT("");
    }
    decoder->at += length;
    return (struct text){(const char *)decoder->at - length, length};
}

static struct text define(struct decoder *decoder, struct text text)
{
    char *copy = malloc(text.length + 1);
    struct text *definition = copy ? ARRAY_PUSH(&decoder->definitions) : NULL;
    if (!definition) {
        free(copy);
        fail(decoder, -ENOMEM);
        return TEXT("");
    }
    memcpy(copy, text.bytes, text.length);
    *definition = (struct text){copy, text.length};
    return *definition;
}

__attribute__((noinline)) static struct text read_new_text(struct decoder *decoder,
                                                           uint64_t reference)
{
    struct text text = read_bytes(decoder, read_varint(decoder));
    return reference == TEXT_DEFINITION ? define(decoder, text) : text;
}

static inline struct text read_text(struct decoder *decoder, bool *lasts)
{
    uint64_t reference = read_up_to(decoder, TEXT_FIRST_REFERENCE + decoder->definitions.count - 1);
    *lasts = reference != TEXT_INLINE;
    return reference >= TEXT_FIRST_REFERENCE
               ? decoder->definitions.items[reference - TEXT_FIRST_REFERENCE]
               : read_new_text(decoder, reference);
}

static void read_arg(struct decoder *decoder, struct trace_arg *arg, bool *text_lasts)
{
    bool key_lasts;
    arg->type = (enum sidetrace_arg_type)read_up_to(decoder, ARG_LAST_TYPE);
    arg->key = read_text(decoder, &key_lasts);
    arg->integer = 0;
    if (!key_lasts)
        fail(decoder, -EBADMSG);
    if (arg_is_text(arg->type)) {
        arg->text = read_text(decoder, text_lasts);
    } else if (arg->type == SIDETRACE_ARG_DOUBLE) {
        struct text bytes = read_bytes(decoder, sizeof arg->real);
        memcpy(&arg->real, bytes.bytes, bytes.length);
    } else if (arg->type != SIDETRACE_ARG_NULL) {
        arg->integer = (int64_t)unzigzag(read_uneven(decoder));
    }
}

/* False if it was the last. */
static bool take_line(struct text *rest, struct text *line)
{
    const char *end = memchr(rest->bytes, '\n', rest->length);
    *line = (struct text){rest->bytes, end ? (size_t)(end - rest->bytes) : rest->length};
    if (end)
        *rest = (struct text){end + 1, rest->length - line->length - 1};
    return end;
}

/* Takes the count of the record's arguments so far, and gives the new one. */
static size_t read_bundle(struct decoder *decoder, size_t count)
{
    bool keys_last;
    bool values_last;
    struct text keys = read_text(decoder, &keys_last);
    struct text values = read_text(decoder, &values_last);
    for (bool has_more = true; has_more && decoder->error == 0; count++) {
        struct trace_arg *arg = &decoder->args[count];
        arg->type = SIDETRACE_ARG_JSON;
        decoder->texts_last[count] = values_last;
        has_more = take_line(&keys, &arg->key);
        if (has_more != take_line(&values, &arg->text) || !keys_last ||
            count + has_more == RECORD_MAX_ARGS)
            fail(decoder, -EBADMSG);
    }
    return count;
}

static size_t read_args(struct decoder *decoder)
{
    size_t count = 0;
    for (uint64_t left = read_up_to(decoder, RECORD_MAX_ARGS); left > 0; left--) {
        if (count == RECORD_MAX_ARGS) {
            fail(decoder, -EBADMSG);
        } else if (decoder->at < decoder->end && *decoder->at == ARG_BUNDLE) {
            decoder->at++;
            count = read_bundle(decoder, count);
        } else {
            read_arg(decoder, &decoder->args[count], &decoder->texts_last[count]);
            count++;
        }
    }
    return count;
}

static void split_off_fields(struct decoder *decoder, struct journal_record *record, size_t count)
{
    for (size_t field = 0; field < count; field++) {
        bool is_row = record->kind == RECORD_TIMED && field == TIMED_ROW;
        if (record->arg_count == 0 ||
            record->args->type != (is_row ? SIDETRACE_ARG_TEXT : SIDETRACE_ARG_INT)) {
            fail(decoder, -EBADMSG);
            return;
        }
        if (is_row)
            record->row = record->args->text;
        else
            record->fields[field] = record->args->integer;
        record->args++;
        record->texts_last++;
        record->arg_count--;
    }
}

static void take_fields(struct decoder *decoder, struct journal_record *record)
{
    split_off_fields(decoder, record, record_field_count(record->kind));
    if (record->kind == RECORD_STEP && decoder->error == 0)
        record->begun_index = (int64_t)((uint64_t)record->fields[STEP_INDEX] + 1);
}

static void take_v1_fields(struct decoder *decoder, struct journal_record *record)
{
    if (record->kind == RECORD_INSTANT && record->activity == V1_ACTIVITY_METADATA) {
        record->kind = RECORD_METADATA;
    } else if (record->kind == RECORD_INSTANT && record->activity == V1_ACTIVITY_DEVICE) {
        record->kind = RECORD_DEVICE; /* its first property is its index */
    } else if (record->kind == RECORD_INSTANT && record->activity == V1_ACTIVITY_LAUNCH) {
        const struct trace_arg *flow =
            record->arg_count ? &record->args[record->arg_count - 1] : NULL;
        if (flow && flow->type == SIDETRACE_ARG_FLOW_FROM)
            record->fields[LAUNCH_CORRELATION] = flow->integer;
        else
            fail(decoder, -EBADMSG);
        record->kind = RECORD_LAUNCH;
        record->arg_count = 0;
        return;
    } else if (record->kind == RECORD_STEP) {
        split_off_fields(decoder, record, STEP_INDEX);
        record->fields[STEP_INDEX] = record->fields[STEP_ENDED];
        record->begun_index = record->fields[STEP_BEGUN];
        return;
    }
    take_fields(decoder, record);
}

/* RECORD_KINDS for a kind that a later release added. */
static enum record_kind read_kind(struct decoder *decoder, unsigned bits)
{
    static const uint8_t v1_kinds[1 << RECORD_KIND_BITS] = {
        RECORD_BEGIN,   RECORD_END,  RECORD_END_OTHER, RECORD_INSTANT,
        RECORD_COUNTER, RECORD_STEP, RECORD_TIMED,     RECORD_WORK};
    if (decoder->version == 1)
        return (enum record_kind)v1_kinds[bits];
    if (bits != RECORD_ESCAPE)
        return (enum record_kind)bits;
    uint64_t kind = read_varint(decoder);
    if (kind < RECORD_ESCAPE)
        fail(decoder, -EBADMSG);
    return (enum record_kind)MIN(kind, RECORD_KINDS);
}

static void read_record(struct decoder *decoder, struct journal_record *record)
{
    uint64_t head = read_uneven(decoder);
    decoder->ticks += unzigzag(head >> RECORD_KIND_BITS);
    record->ticks = decoder->ticks;
    record->kind = read_kind(decoder, head & ((1 << RECORD_KIND_BITS) - 1));
    record->activity = 0;
    if (record->kind == RECORD_END) {
        record->begins_ago = read_varint(decoder);
        return;
    }
    uint64_t activity_and_flag = read_up_to(decoder, ACTIVITY_PAUSE << 1 | 1);
    record->activity = (unsigned)(activity_and_flag >> 1);
    record->name = read_text(decoder, &record->name_lasts);
    record->args = decoder->args;
    record->texts_last = decoder->texts_last;
    record->arg_count = activity_and_flag & 1 ? read_args(decoder) : 0;
    if (record->kind == RECORD_BEGIN) /* most are, and it has no fields */
        return;
    if (decoder->version == 1)
        take_v1_fields(decoder, record);
    else
        take_fields(decoder, record);
    if (decoder->error == 0 && !record_fields_are_valid(record->kind, record->fields))
        fail(decoder, -EBADMSG);
}

bool decoder_begin_block(struct decoder *decoder, uint32_t version, struct text payload,
                         struct journal_thread *thread)
{
    decoder->version = version;
    decoder->at = (const unsigned char *)payload.bytes;
    decoder->end = decoder->at + payload.length;
    thread->serial = (uint32_t)read_up_to(decoder, UINT32_MAX);
    thread->tid = (int32_t)read_up_to(decoder, INT32_MAX);
    thread->name = read_bytes(decoder, read_varint(decoder));
    decoder->ticks = read_varint(decoder);
    return decoder->error == 0;
}

/* Most records are an end, or a begin with no arguments, and each of their numbers is short. This
 * reads such a record from one load. False, with nothing changed, for any other. */
static inline bool read_short_record(struct decoder *decoder, struct journal_record *record)
{
    uint64_t bytes;
    if (UNLIKELY(decoder->end - decoder->at < (ptrdiff_t)sizeof bytes))
        return false;
    memcpy(&bytes, decoder->at, sizeof bytes);
    unsigned kind = bytes & RECORD_ESCAPE; /* these two have their numbers in every version */
    unsigned head_size = (unsigned)__builtin_ctzll((~bytes & 0x808080) | UINT64_C(1) << 31) / 8 + 1;
    uint64_t rest = bytes >> 8 * head_size;
    uint64_t reference = (rest >> 8 & 0xff) - TEXT_FIRST_REFERENCE;
    if (head_size > 3)
        return false;
    if (kind == RECORD_END && !(rest & 0x80)) {
        record->activity = 0;
        record->begins_ago = rest & 0x7f;
    } else if (kind == RECORD_BEGIN && !(rest & 0x8081) && reference < decoder->definitions.count) {
        record->activity = (rest & 0x7f) >> 1;
        record->name = decoder->definitions.items[reference];
        record->name_lasts = true;
        record->args = decoder->args;
        record->texts_last = decoder->texts_last;
        record->arg_count = 0;
    } else {
        return false;
    }
    bytes &= (UINT64_C(1) << 8 * head_size) - 1;
    uint64_t head = (bytes & 0x7f) | (bytes & 0x7f00) >> 1 | (bytes & 0x7f0000) >> 2;
    decoder->at += head_size + 1 + (kind == RECORD_BEGIN);
    record->ticks = decoder->ticks += unzigzag(head >> RECORD_KIND_BITS);
    record->kind = (enum record_kind)kind;
    return true;
}

__attribute__((noinline)) static bool read_any_record(struct decoder *decoder,
                                                      struct journal_record *record)
{
    while (decoder->at != decoder->end) {
        /* An unknown record is read in full, since later ones may use the names that it defines. */
        read_record(decoder, record);
        if (record->kind != RECORD_KINDS)
            return decoder->error == 0;
    }
    return false;
}

bool decoder_next(struct decoder *decoder, struct journal_record *record)
{
    return read_short_record(decoder, record) || read_any_record(decoder, record);
}

void decoder_reset(struct decoder *decoder)
{
    for (size_t at = 0; at < decoder->definitions.count; at++)
        free((char *)decoder->definitions.items[at].bytes);
    free(decoder->definitions.items);
    memset(decoder, 0, sizeof *decoder);
}
