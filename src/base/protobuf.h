/* Appends Protocol Buffers fields to a buffer. A field is written even if its value is 0. */
#pragma once

#include "base/buffer.h"

/* Readers refuse a longer message. */
#define PROTO_LARGEST_MESSAGE INT32_MAX
enum { PROTO_WIDE_LENGTH = 5, LONGEST_VARINT = 10 };
enum wire_type { WIRE_VARINT, WIRE_FIXED64, WIRE_LENGTH, WIRE_FIXED32 = 5 };

/* For the types int32, int64, uint32, uint64, bool and enum. */
void proto_add_integer(struct buffer *out, unsigned field, int64_t value);
void proto_add_double(struct buffer *out, unsigned field, double value);
void proto_add_bytes(struct buffer *out, unsigned field, struct text bytes);
/* Readers refuse a string that is not UTF-8, so such a byte becomes the four characters \xNN. */
void proto_add_string(struct buffer *out, unsigned field, struct text text);

/* What is added between these two is the field's contents. They nest. */
size_t proto_begin(struct buffer *out, unsigned field);
void proto_end(struct buffer *out, size_t begun);

/* For contents that leave the buffer before their length is known. The last PROTO_WIDE_LENGTH
 * bytes that this adds are to be overwritten with those of proto_wide_length. */
void proto_begin_wide(struct buffer *out, unsigned field);
void proto_wide_length(char bytes[PROTO_WIDE_LENGTH], uint32_t length);
