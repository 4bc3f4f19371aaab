/* The JSON parser reads the same values however its input is divided. */
#include "checks.h"

#include "base/json_pull.h"

static size_t next_piece(void *context, const char **bytes)
{
    struct text *rest = context;
    if (rest->length == 0)
        return 0;
    size_t length = 1;
    while (length < rest->length && rest->bytes[length - 1] == 'n') /* as json_refill asks */
        length++;
    *bytes = rest->bytes;
    *rest = (struct text){rest->bytes + length, rest->length - length};
    return length;
}

static void note_text(struct buffer *notes, struct text text)
{
    buffer_add_integer(notes, (int64_t)text.length);
    buffer_add(notes, text.bytes, text.length);
}

/* NOLINTNEXTLINE(misc-no-recursion): JSON_MAX_DEPTH bounds it */
static void note_value(struct buffer *notes, struct json *json)
{
    enum json_type type = json_peek(json);
    buffer_add_byte(notes, (char)type);
    if (type == JSON_OBJECT) {
        for (json_enter_object(json); json_next_key(json);) {
            note_text(notes, json_key(json));
            note_value(notes, json);
        }
    } else if (type == JSON_ARRAY) {
        for (json_enter_array(json); json_next_item(json);)
            note_value(notes, json);
    } else if (type == JSON_STRING) {
        note_text(notes, json_string(json));
    } else if (type == JSON_NUMBER) {
        buffer_add_integer(notes, json_scaled(json, MICROSECOND));
    } else if (type == JSON_BOOL) {
        buffer_add_integer(notes, json_bool(json));
    } else {
        json_skip(json);
    }
}

static struct buffer notes_of(struct json *json, bool is_lenient)
{
    struct buffer notes = {0};
    json->is_lenient = is_lenient;
    note_value(&notes, json);
    int err = json_close(json);
    CHECK(err == (json->error ? -EBADMSG : 0));
    CHECK(err != 0 || json->depth == 0);
    buffer_add_string(&notes, json->error ? json->error : "");
    buffer_add_integer(&notes, json->error_offset);
    buffer_add_integer(&notes, json->is_cut);
    buffer_add(&notes, json->damage_offsets, sizeof json->damage_offsets);
    return notes;
}

static void compare(struct text rest, bool is_lenient)
{
    struct json json;
    json_open_text(&json, rest);
    struct buffer whole = notes_of(&json, is_lenient);
    json_open_stream(&json, next_piece, &rest);
    struct buffer divided = notes_of(&json, is_lenient);
    CHECK(text_equals(buffer_text(&whole), buffer_text(&divided)));
    buffer_free(&whole);
    buffer_free(&divided);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    compare(input_text(data, size), false);
    compare(input_text(data, size), true);
    return 0;
}
