/* Keeps users' bytes as text, in JSON and on a terminal. */
#pragma once

#include "base/buffer.h"

/* A quoted JSON string in valid UTF-8. A byte that is not UTF-8 becomes the characters \xNN. */
void json_add_text(struct buffer *out, struct text text);

/* The same, but such a byte becomes the escape \udcNN, which json_pull and Python's file functions
 * turn back into the byte. For messages and paths; trace viewers may refuse it. */
void json_add_bytes(struct buffer *out, struct text text);

/* As json_add_text, with escapes for all that is not ASCII. */
void json_add_ascii(struct buffer *out, struct text text);

/* NaN and the infinities, which JSON lacks, become strings. */
void json_add_double(struct buffer *out, double value);

static inline const char *json_bool_text(bool value)
{
    return value ? "true" : "false";
}

/* The length of the well-formed UTF-8 sequence of several bytes at `at`, or 0. */
size_t utf8_sequence_length(const unsigned char *at, size_t available);

/* At most that many bytes of it, and not part of a character. */
struct text utf8_start(struct text text, size_t length);

/* A byte that is not UTF-8 becomes \xNN. */
void utf8_add_text(struct buffer *out, struct text text);

/* Control characters and bytes that are not UTF-8 become \xNN. */
void terminal_add_text(struct buffer *out, struct text text);
