/* Appends JSON to a buffer, and places the commas.
 *
 *     struct json_emitter json = json_spaced(&out, json_add_text);
 *     json_emit_object(&json, NULL);
 *     json_emit_integer(&json, "steps", 3);
 *     json_end_object(&json);
 *
 * Each value comes with its key, which is not escaped. The key is NULL at the top, in an array and
 * after json_emit_key. Nesting is not checked, and the only error is the buffer's `failed`. */
#pragma once

#include "base/escape.h"

/* Appends a quoted string, as json_add_text and json_add_bytes do. */
typedef void json_escaper(struct buffer *out, struct text text);

struct json_emitter {
    struct buffer *out;
    json_escaper *escape;
    bool is_spaced;
    bool needs_comma;
};

/* With a space after each comma and colon. */
static inline struct json_emitter json_spaced(struct buffer *out, json_escaper *escape)
{
    return (struct json_emitter){.out = out, .escape = escape, .is_spaced = true};
}

static inline struct json_emitter json_compact(struct buffer *out, json_escaper *escape)
{
    return (struct json_emitter){.out = out, .escape = escape};
}

/* Writes what precedes a value, and returns the buffer for the caller to append that value.
 * It is inlined so that a literal key costs a few stores, which paths run for each event need. */
__attribute__((always_inline)) static inline struct buffer *
json_begin_value(struct json_emitter *json, const char *key)
{
    struct buffer *out = json->out;
    bool needs_comma = json->needs_comma;
    bool is_spaced = json->is_spaced;
    size_t length = key ? strlen(key) : 0;
    json->needs_comma = true;
    if (UNLIKELY(!buffer_reserve(out, length + strlen(", \"\": "))))
        return out;
    char *start = out->bytes;
    char *at = start + out->length;
    if (needs_comma)
        at = (char *)memcpy(at, ", ", 2) + 1 + is_spaced;
    if (key) {
        *at = '"';
        at = (char *)memcpy(at + 1, key, length) + length;
        at = (char *)memcpy(at, "\": ", 4) + 2 + is_spaced;
    }
    out->length = (size_t)(at - start);
    return out;
}

__attribute__((always_inline)) static inline void json_emit_object(struct json_emitter *json,
                                                                   const char *key)
{
    buffer_add_byte(json_begin_value(json, key), '{');
    json->needs_comma = false;
}

static inline void json_end_object(struct json_emitter *json)
{
    buffer_add_byte(json->out, '}');
    json->needs_comma = true;
}

/* A key that needs escaping, for the next value. */
static inline void json_emit_key(struct json_emitter *json, struct text key)
{
    json->escape(json_begin_value(json, NULL), key);
    buffer_add_byte(json->out, ':');
    if (json->is_spaced)
        buffer_add_byte(json->out, ' ');
    json->needs_comma = false;
}

void json_emit_array(struct json_emitter *json, const char *key);
void json_end_array(struct json_emitter *json);
/* Puts the next member or item, which must follow, on a new line. */
void json_break_line(struct json_emitter *json);

void json_emit_null(struct json_emitter *json, const char *key);
void json_emit_bool(struct json_emitter *json, const char *key, bool value);
void json_emit_integer(struct json_emitter *json, const char *key, int64_t value);
/* Null if it is negative. */
void json_emit_count_or_null(struct json_emitter *json, const char *key, int64_t count);
/* Exactly value / 10^decimals. */
void json_emit_fixed(struct json_emitter *json, const char *key, int64_t value, int decimals);
/* NaN and the infinities become strings. */
void json_emit_double(struct json_emitter *json, const char *key, double value);
void json_emit_text(struct json_emitter *json, const char *key, struct text value);
void json_emit_string(struct json_emitter *json, const char *key, const char *value);
/* Null if it is empty or NULL. */
void json_emit_string_or_null(struct json_emitter *json, const char *key, const char *value);
/* A value that is JSON already. */
void json_emit_raw(struct json_emitter *json, const char *key, struct text value);
