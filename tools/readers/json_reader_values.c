#include "readers/json_reader_values.h"

#include <stdlib.h>

#include "base/json_emit.h"
#include "base/number.h"

static void add_code_point(struct buffer *out, const unsigned char *bytes, size_t length)
{
    unsigned code = bytes[0] & (0xffU >> (length + 1));
    for (size_t at = 1; at < length; at++)
        code = code << 6 | (bytes[at] & 0x3f);
    if (code < 0x10000)
        buffer_printf(out, "\\u%04x", code);
    else
        buffer_printf(out, "\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10),
                      0xdc00 + (code & 0x3ff));
}

static void add_ascii_string(struct buffer *out, struct text text)
{
    const unsigned char *bytes = (const unsigned char *)text.bytes;
    buffer_add_byte(out, '"');
    for (size_t at = 0; at < text.length;) {
        unsigned char byte = bytes[at];
        size_t length = byte < 0x80 ? 0 : utf8_sequence_length(bytes + at, text.length - at);
        if (length > 0)
            add_code_point(out, bytes + at, length);
        else if (byte == '"' || byte == '\\')
            buffer_printf(out, "\\%c", byte);
        else if (byte < ' ' || byte > '~')
            buffer_printf(out, "%s%02x", byte < 0x80 ? "\\u00" : "\\\\x", byte);
        else
            buffer_add_byte(out, (char)byte);
        at += MAX(length, 1);
    }
    buffer_add_byte(out, '"');
}

static void copy_number(struct json *json, struct buffer *out)
{
    struct text text = json_number(json);
    double value;
    if (number_not_finite(text, &value))
        json_add_double(out, value);
    else
        buffer_add(out, text.bytes, text.length);
}

/* NOLINTNEXTLINE(misc-no-recursion): JSON_MAX_DEPTH bounds it */
static void copy_value(struct json *json, struct json_emitter *copy)
{
    enum json_type type = json_peek(json);
    if (copy->out->length > JSON_MAX_STRING) {
        json_skip(json);
    } else if (type == JSON_OBJECT) {
        json_emit_object(copy, NULL);
        for (json_enter_object(json); json_next_key(json); copy_value(json, copy))
            if (copy->out->length <= JSON_MAX_STRING)
                json_emit_key(copy, json_key(json));
        json_end_object(copy);
    } else if (type == JSON_ARRAY) {
        json_emit_array(copy, NULL);
        for (json_enter_array(json); json_next_item(json);)
            copy_value(json, copy);
        json_end_array(copy);
    } else if (type == JSON_STRING) {
        json_emit_text(copy, NULL, json_string(json));
    } else if (type == JSON_NUMBER) {
        copy_number(json, json_begin_value(copy, NULL));
    } else if (type == JSON_BOOL) {
        json_emit_bool(copy, NULL, json_bool(json));
    } else {
        json_skip(json);
        json_emit_null(copy, NULL);
    }
}

bool json_copy_value(struct json *json, struct buffer *out)
{
    struct json_emitter copy = json_spaced(out, add_ascii_string);
    copy_value(json, &copy);
    return out->length <= JSON_MAX_STRING;
}

static bool is_whole_number(struct text text)
{
    for (size_t at = 0; at < text.length; at++)
        if (text.bytes[at] == '.' || text.bytes[at] > '9')
            return false;
    return true;
}

static void read_number(struct trace_arg *arg, struct json *json, struct buffer *strings)
{
    uint64_t plain;
    if (json_try_decimal(json, 0, &plain)) {
        arg->type = SIDETRACE_ARG_INT;
        arg->integer = (int64_t)plain;
        return;
    }
    struct text text = json_number(json);
    if (!is_whole_number(text)) {
        arg->type = SIDETRACE_ARG_DOUBLE;
        arg->real = number_real(text);
    } else if (number_scaled(text, 1, &arg->integer) == 0) {
        arg->type = SIDETRACE_ARG_INT;
    } else { /* such as an address of 64 bits, which a double would round */
        buffer_add(strings, text.bytes, text.length);
    }
}

static bool has_text(const struct trace_arg *arg)
{
    return arg->type == SIDETRACE_ARG_TEXT || arg->type == SIDETRACE_ARG_JSON;
}

void arg_list_read(struct arg_list *list, struct text key, struct json *json)
{
    struct trace_arg arg = {.key.length = key.length, .type = SIDETRACE_ARG_JSON};
    buffer_add(&list->strings, key.bytes, key.length);
    size_t start = list->strings.length;
    enum json_type type = json_peek(json);
    if (type == JSON_NUMBER) {
        read_number(&arg, json, &list->strings);
    } else if (type == JSON_BOOL) {
        arg.type = SIDETRACE_ARG_BOOL;
        arg.integer = json_bool(json);
    } else if (type == JSON_STRING) {
        struct text text = json_string(json);
        arg.type = SIDETRACE_ARG_TEXT;
        buffer_add(&list->strings, text.bytes, text.length);
    } else {
        json_copy_value(json, &list->strings);
    }
    if (has_text(&arg))
        arg.text.length = list->strings.length - start;
    struct trace_arg *slot = ARRAY_PUSH(&list->args);
    if (slot)
        *slot = arg;
    if (!slot || list->strings.failed)
        json_fail_for_memory(json);
    else if (list->strings.length > JSON_MAX_STRING)
        json_fail(json, "an event's arguments are longer than 16 MiB");
    else if (list->args.count > MAX_JSON_ARGS)
        json_fail(json, "an event has more than 65536 arguments");
}

bool arg_list_copy(struct arg_list *list, const struct trace_arg *args, size_t count)
{
    for (size_t at = 0; at < count; at++) {
        struct trace_arg *slot = ARRAY_PUSH(&list->args);
        if (!slot)
            return false;
        *slot = args[at];
        buffer_add(&list->strings, slot->key.bytes, slot->key.length);
        if (has_text(slot))
            buffer_add(&list->strings, slot->text.bytes, slot->text.length);
    }
    return !list->strings.failed;
}

void arg_list_lend(struct arg_list *list, struct trace_event *event)
{
    const char *next = buffer_text(&list->strings).bytes;
    for (size_t at = 0; at < list->args.count; at++) {
        struct trace_arg *arg = &list->args.items[at];
        arg->key.bytes = next;
        next += arg->key.length;
        if (has_text(arg)) {
            arg->text.bytes = next;
            next += arg->text.length;
        }
    }
    event->args = list->args.items;
    event->arg_count = list->args.count;
}

void arg_list_export(const struct arg_list *list, struct trace_arg *args, char *strings)
{
    memcpy(strings, buffer_text(&list->strings).bytes, list->strings.length);
    ARRAY_EACH (arg, &list->args) {
        args->key = (struct text){strings, arg->key.length};
        args->type = arg->type;
        strings += arg->key.length;
        if (has_text(arg)) {
            args->text = (struct text){strings, arg->text.length};
            strings += arg->text.length;
        } else {
            args->integer = arg->integer; /* or the bits of a real */
        }
        args++;
    }
}

void arg_list_free(struct arg_list *list)
{
    free(list->args.items);
    buffer_free(&list->strings);
}
