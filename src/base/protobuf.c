#include "base/protobuf.h"

#include <endian.h>

#include "base/escape.h"

static size_t encode_varint(char *bytes, uint64_t value)
{
    size_t length = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[length++] = (char)(value | 0x80);
    bytes[length++] = (char)value;
    return length;
}

static void add_varint(struct buffer *out, uint64_t value)
{
    if (buffer_reserve(out, LONGEST_VARINT))
        out->length += encode_varint(out->bytes + out->length, value);
}

static void add_tag(struct buffer *out, unsigned field, enum wire_type type)
{
    add_varint(out, (uint64_t)field << 3 | type);
}

void proto_add_integer(struct buffer *out, unsigned field, int64_t value)
{
    add_tag(out, field, WIRE_VARINT);
    add_varint(out, (uint64_t)value);
}

void proto_add_double(struct buffer *out, unsigned field, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = htole64(bits);
    add_tag(out, field, WIRE_FIXED64);
    buffer_add(out, &bits, sizeof bits);
}

void proto_add_bytes(struct buffer *out, unsigned field, struct text bytes)
{
    add_tag(out, field, WIRE_LENGTH);
    add_varint(out, bytes.length);
    buffer_add(out, bytes.bytes, bytes.length);
}

void proto_add_string(struct buffer *out, unsigned field, struct text text)
{
    size_t begun = proto_begin(out, field);
    utf8_add_text(out, text);
    proto_end(out, begun);
}

size_t proto_begin(struct buffer *out, unsigned field)
{
    add_tag(out, field, WIRE_LENGTH);
    buffer_add_byte(out, 0); /* enough for most lengths */
    return out->length;
}

void proto_end(struct buffer *out, size_t begun)
{
    char prefix[LONGEST_VARINT];
    size_t length = out->length - begun;
    size_t extra = encode_varint(prefix, length) - 1;
    if (out->failed || !buffer_reserve(out, extra))
        return;
    if (extra > 0)
        memmove(out->bytes + begun + extra, out->bytes + begun, length);
    memcpy(out->bytes + begun - 1, prefix, extra + 1);
    out->length += extra;
}

void proto_begin_wide(struct buffer *out, unsigned field)
{
    add_tag(out, field, WIRE_LENGTH);
    buffer_add(out, (char[PROTO_WIDE_LENGTH]){0}, PROTO_WIDE_LENGTH);
}

void proto_wide_length(char bytes[PROTO_WIDE_LENGTH], uint32_t length)
{
    for (size_t at = 0; at < PROTO_WIDE_LENGTH; at++, length >>= 7)
        bytes[at] = (char)((length & 0x7f) | (at + 1 < PROTO_WIDE_LENGTH ? 0x80 : 0));
}
