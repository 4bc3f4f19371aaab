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

/* `size` is 0 for nothing, 1 for the separator alone, or 2 with a space. */
static inline char *json_put_separator(char *at, char separator, size_t size)
{
    if (size > 0)
        at[0] = separator;
    if (size > 1)
        at[1] = ' ';
    return at + size;
}

/* Writes what precedes a value, and returns the buffer for the caller to append that value.
 * It is inlined so that a literal key costs a few stores, which paths run for each event need. */
__attribute__((always_inline)) static inline struct buffer *
json_begin_value(struct json_emitter *json, const char *key)
{
    struct buffer *out = json->out;
    size_t comma = json->needs_comma ? 1 + json->is_spaced : 0;
    size_t colon = 1 + json->is_spaced;
    size_t length = key ? strlen(key) : 0;
    size_t size = comma + (key ? length + 2 + colon : 0);
    json->needs_comma = true;
    if (size == 0 || UNLIKELY(!buffer_reserve(out, size)))
        return out;
    char *at = out->bytes + out->length;
    out->length += size;
    at = json_put_separator(at, ',', comma);
    if (key) {
        *at++ = '"';
        at = mempcpy(at, key, length);
        *at++ = '"';
        json_put_separator(at, ':', colon);
    }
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
    buffer_add(json->out, ": ", 1 + json->is_spaced);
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
