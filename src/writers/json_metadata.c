#include "writers/json_metadata.h"

#include <stdlib.h>

#include "base/json_emit.h"
#include "model/metadata.h"

enum { MAX_BYTES = 16 * MIB };

int json_metadata_add(struct json_metadata *metadata, const struct trace_event *event)
{
    /* Checked again, since a journal may come from anywhere. */
    if (event->arg_count != 1 || event->args->type != SIDETRACE_ARG_JSON ||
        metadata->size > MAX_BYTES || metadata_check(event->name, event->args->text) != 0)
        return 0;
    int64_t *position = string_table_value(&metadata->positions, 0, event->name);
    bool is_new = position && *position == 0;
    if (!position || (is_new && !ARRAY_PUSH(&metadata->members)))
        return -ENOMEM;
    if (is_new)
        *position = (int64_t)metadata->members.count;
    struct metadata_member *member = &metadata->members.items[*position - 1];
    if (!is_new && member->time_ns > event->start_ns)
        return 0;
    metadata->size -= member->text.capacity;
    member->time_ns = event->start_ns;
    member->text.length = 0;
    struct json_emitter json = json_spaced(&member->text, json_add_text);
    json_emit_key(&json, event->name);
    struct buffer *value = json_begin_value(&json, NULL);
    for (size_t at = 0; at < event->args->text.length; at++) /* white space becomes spaces */
        buffer_add_byte(value, (char)MAX(event->args->text.bytes[at], ' '));
    json_break_line(&json);
    metadata->size += member->text.capacity;
    return member->text.failed ? -ENOMEM : 0;
}

void json_metadata_write(const struct json_metadata *metadata, struct buffer *out)
{
    for (size_t at = 0; at < metadata->members.count; at++)
        buffer_add(out, metadata->members.items[at].text.bytes,
                   metadata->members.items[at].text.length);
}

void json_metadata_free(struct json_metadata *metadata)
{
    for (size_t at = 0; at < metadata->members.count; at++)
        buffer_free(&metadata->members.items[at].text);
    free(metadata->members.items);
    string_table_free(&metadata->positions);
}
