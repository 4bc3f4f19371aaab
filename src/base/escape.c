#include "base/escape.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

size_t utf8_sequence_length(const unsigned char *at, size_t available)
{
    size_t length = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
    if (at[0] < 0xc2 || at[0] > 0xf4 || length > available)
        return 0;
    /* These bounds exclude overlong forms, surrogates and code points past U+10FFFF. */
    int low = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
    int high = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
    if (at[1] < low || at[1] > high)
        return 0;
    for (size_t next = 2; next < length; next++)
        if ((at[next] & 0xc0) != 0x80)
            return 0;
    return length;
}

/* Most bytes of a trace pass through this test, so it is one load. */
static inline bool is_plain(unsigned char byte)
{
    static const bool plain[256] = {
        [' ' ... '!'] = true, ['#' ... '['] = true, [']' ... '~'] = true};
    return plain[byte];
}

/* Python's splitlines() ends a line at U+0085, U+2028 and U+2029, and a terminal obeys U+0080 to
 * U+009F. Gives the code point of those, and else 0. */
static unsigned control_point(const unsigned char *at, size_t length)
{
    if (length == 2 && at[0] == 0xc2 && at[1] < 0xa0)
        return at[1];
    if (length == 3 && at[0] == 0xe2 && at[1] == 0x80 && (at[2] == 0xa8 || at[2] == 0xa9))
        return 0x2028 | (at[2] & 1);
    return 0;
}

static void add_quoted(struct buffer *out, struct text text, const char *invalid_byte_prefix)
{
    const unsigned char *bytes = (const unsigned char *)text.bytes;
    size_t copied = 0;
    buffer_add_byte(out, '"');
    for (size_t at = 0; at < text.length; at++) {
        unsigned char byte = bytes[at];
        if (is_plain(byte))
            continue;
        size_t length = utf8_sequence_length(bytes + at, text.length - at);
        if (length > 0) {
            unsigned point = control_point(bytes + at, length);
            if (point != 0) {
                buffer_add(out, bytes + copied, at - copied);
                buffer_printf(out, "\\u%04x", point);
                copied = at + length;
            }
            at += length - 1;
            continue;
        }
        buffer_add(out, bytes + copied, at - copied);
        copied = at + 1;
        if (byte == '"' || byte == '\\')
            buffer_printf(out, "\\%c", byte);
        else
            buffer_printf(out, "%s%02x", byte < 0x80 ? "\\u00" : invalid_byte_prefix, byte);
    }
    if (copied < text.length)
        buffer_add(out, bytes + copied, text.length - copied);
    buffer_add_byte(out, '"');
}

void json_add_text(struct buffer *out, struct text text)
{
    add_quoted(out, text, "\\\\x");
}

void json_add_bytes(struct buffer *out, struct text text)
{
    add_quoted(out, text, "\\udc");
}

void json_add_double(struct buffer *out, double value)
{
    if (!isfinite(value)) {
        buffer_add_string(out, isnan(value) ? "\"NaN\""
                               : value > 0  ? "\"Infinity\""
                                            : "\"-Infinity\"");
        return;
    }
    char digits[48];
    int precision = 15;
    for (; precision < 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (strtod(digits, NULL) == value)
            break;
    }
    buffer_add_real(out, value, precision);
}

void utf8_add_text(struct buffer *out, struct text text)
{
    const unsigned char *bytes = (const unsigned char *)text.bytes;
    size_t copied = 0;
    for (size_t at = 0; at < text.length;) {
        size_t length = bytes[at] < 0x80 ? 1 : utf8_sequence_length(bytes + at, text.length - at);
        at += length;
        if (length == 0) {
            buffer_add(out, bytes + copied, at - copied);
            buffer_printf(out, "\\x%02x", bytes[at++]);
            copied = at;
        }
    }
    if (copied < text.length)
        buffer_add(out, bytes + copied, text.length - copied);
}

void terminal_add_text(struct buffer *out, struct text text)
{
    const unsigned char *bytes = (const unsigned char *)text.bytes;
    for (size_t at = 0; at < text.length;) {
        size_t length = bytes[at] < 0x80 ? 1 : utf8_sequence_length(bytes + at, text.length - at);
        bool is_control = bytes[at] < ' ' || bytes[at] == 0x7f || control_point(bytes + at, length);
        if (length == 0 || is_control) {
            buffer_printf(out, "\\x%02x", bytes[at++]);
        } else {
            buffer_add(out, bytes + at, length);
            at += length;
        }
    }
}

struct text utf8_start(struct text text, size_t length)
{
    if (text.length <= length)
        return text;
    for (int backed = 0; backed < 3 && length > 0; backed++)
        length -= (text.bytes[length] & 0xc0) == 0x80;
    return (struct text){text.bytes, length};
}

void json_add_ascii(struct buffer *out, struct text text)
{
    struct buffer quoted = {0};
    json_add_text(&quoted, text);
    const unsigned char *bytes = (const unsigned char *)quoted.bytes;
    for (size_t at = 0, length; at < quoted.length; at += length) {
        length = MAX(utf8_sequence_length(bytes + at, quoted.length - at), 1);
        unsigned code = length > 1 ? bytes[at] & 0x7fU >> length : bytes[at];
        for (size_t more = 1; more < length; more++)
            code = code << 6 | (bytes[at + more] & 0x3fU);
        if (code <= '~')
            buffer_add_byte(out, (char)code);
        else if (code <= 0xffff)
            buffer_printf(out, "\\u%04x", code);
        else
            buffer_printf(out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    }
    out->failed |= quoted.failed;
    buffer_free(&quoted);
}
