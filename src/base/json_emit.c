#include "base/json_emit.h"

/* One copy of the inline function serves all of this file. */
__attribute__((noinline)) static struct buffer *begin(struct json_emitter *json, const char *key)
{
    return json_begin_value(json, key);
}

void json_emit_array(struct json_emitter *json, const char *key)
{
    buffer_add_byte(begin(json, key), '[');
    json->needs_comma = false;
}

void json_end_array(struct json_emitter *json)
{
    buffer_add_byte(json->out, ']');
    json->needs_comma = true;
}

void json_break_line(struct json_emitter *json)
{
    if (json->needs_comma)
        buffer_add_byte(json->out, ',');
    buffer_add_byte(json->out, '\n');
    json->needs_comma = false;
}

void json_emit_null(struct json_emitter *json, const char *key)
{
    json_emit_raw(json, key, TEXT("null"));
}

void json_emit_bool(struct json_emitter *json, const char *key, bool value)
{
    json_emit_raw(json, key, text_of(json_bool_text(value)));
}

void json_emit_integer(struct json_emitter *json, const char *key, int64_t value)
{
    buffer_add_integer(begin(json, key), value);
}

void json_emit_count_or_null(struct json_emitter *json, const char *key, int64_t count)
{
    if (count >= 0)
        json_emit_integer(json, key, count);
    else
        json_emit_null(json, key);
}

void json_emit_fixed(struct json_emitter *json, const char *key, int64_t value, int decimals)
{
    buffer_add_fixed(begin(json, key), value, decimals);
}

void json_emit_double(struct json_emitter *json, const char *key, double value)
{
    json_add_double(begin(json, key), value);
}

void json_emit_text(struct json_emitter *json, const char *key, struct text value)
{
    json->escape(begin(json, key), value);
}

void json_emit_string(struct json_emitter *json, const char *key, const char *value)
{
    json_emit_text(json, key, text_of(value));
}

void json_emit_string_or_null(struct json_emitter *json, const char *key, const char *value)
{
    if (value && value[0])
        json_emit_string(json, key, value);
    else
        json_emit_null(json, key);
}

void json_emit_raw(struct json_emitter *json, const char *key, struct text value)
{
    buffer_add(begin(json, key), value.bytes, value.length);
}
