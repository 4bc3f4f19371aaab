/* Keeps users' bytes as text, in JSON and on a terminal. */
#pragma once

#include "base/buffer.h"

/* A quoted JSON string in valid UTF-8. A byte that is not UTF-8 becomes the characters \xNN. */
void json_add_text(struct buffer *out, struct text text);

/* The high bit of some byte is set if any of the eight needs more than to be copied. */
static inline uint64_t json_unplain_bytes(uint64_t word)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    return word | (word + ones) | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
           ((word ^ ones * '\\') - ones);
}

/* As json_add_text, into room for the text and its quotes, and returns the end. NULL if the text is
 * short or may need escapes. */
static inline char *json_put_plain_text(char *at, struct text text)
{
    uint64_t word;
    uint64_t unplain = 0;
    if (text.length >= sizeof word) {
        size_t last = text.length - sizeof word;
        for (size_t done = 0;; done = MIN(done + sizeof word, last)) {
            memcpy(&word, text.bytes + done, sizeof word);
            memcpy(at + 1 + done, &word, sizeof word);
            unplain |= json_unplain_bytes(word);
            if (done == last)
                break;
        }
    } else if (text.length >= sizeof(uint32_t)) {
        uint32_t first, last;
        memcpy(&first, text.bytes, sizeof first);
        memcpy(&last, text.bytes + text.length - sizeof last, sizeof last);
        memcpy(at + 1, &first, sizeof first);
        memcpy(at + 1 + text.length - sizeof last, &last, sizeof last);
        unplain = json_unplain_bytes((uint64_t)first << 32 | last);
    } else {
        return NULL;
    }
    at[0] = at[text.length + 1] = '"';
    return unplain & UINT64_C(0x8080808080808080) ? NULL : at + text.length + 2;
}

/* As json_add_text, but such a byte becomes the escape \udcNN, which json_pull and Python's file
 * functions turn back into the byte. For messages and paths; trace viewers may refuse it. */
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
