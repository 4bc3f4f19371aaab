#include "xspace/plane.h"

#include <stdlib.h>

/* Small enough that no sum of a profile's start, a line's time and an offset overflows. */
#define LARGEST_LINE_TIME_NS (INT64_C(1) << 61)

static void load_string(struct proto_file *file, struct proto_range range, char *to, size_t size)
{
    range.end = MIN(range.end, range.at + (int64_t)size);
    copy_text(to, size, proto_file_load(file, range));
}

static bool next_message(struct proto_file *file, struct proto_range *rest, uint32_t number,
                         struct proto_range *message)
{
    for (struct proto_field field; proto_file_next(file, rest, &field, message);)
        if (proto_is(&field, number, WIRE_LENGTH))
            return true;
    return false;
}

bool xspace_next_plane(struct proto_file *file, struct proto_range *rest,
                       struct xspace_plane *plane)
{
    *plane = (struct xspace_plane){.file = file};
    if (!next_message(file, rest, XSPACE_PLANE, &plane->range))
        return false;
    struct proto_field field;
    for (struct proto_range fields = plane->range, contents;
         proto_file_next(file, &fields, &field, &contents);) {
        if (proto_is(&field, XPLANE_NAME, WIRE_LENGTH))
            load_string(file, contents, plane->name, sizeof plane->name);
        plane->has_lines |= proto_is(&field, XPLANE_LINE, WIRE_LENGTH);
    }
    return true;
}

bool xspace_next_line(const struct xspace_plane *plane, struct proto_range *rest,
                      struct xspace_line *line)
{
    *line = (struct xspace_line){0};
    if (!next_message(plane->file, rest, XPLANE_LINE, &line->rest))
        return false;
    struct proto_field field;
    for (struct proto_range fields = line->rest, contents;
         proto_file_next(plane->file, &fields, &field, &contents);) {
        if (proto_is(&field, XLINE_ID, WIRE_VARINT))
            line->id = (int64_t)field.value;
        else if (proto_is(&field, XLINE_TIME_NS, WIRE_VARINT))
            line->time_ns =
                MAX(MIN((int64_t)field.value, LARGEST_LINE_TIME_NS), -LARGEST_LINE_TIME_NS);
        else if (proto_is(&field, XLINE_NAME, WIRE_LENGTH) ||
                 (proto_is(&field, XLINE_TITLE, WIRE_LENGTH) && !line->name[0]))
            load_string(plane->file, contents, line->name, sizeof line->name);
        line->has_display_id |= proto_is(&field, XLINE_DISPLAY_ID, WIRE_VARINT);
    }
    return true;
}

static const struct xspace_metadata *look_up(const struct xspace_table *table, uint64_t id)
{
    uint64_t position = map_get(&table->positions, id);
    return position != 0 ? &table->entries.items[position - 1] : NULL;
}

static bool decode_event(const struct xspace_plane *plane, const struct xspace_line *line,
                         struct xspace_event *event)
{
    uint64_t numbers[XEVENT_OCCURRENCES + 1] = {0};
    struct text rest = event->message;
    for (struct proto_field field; proto_next(&rest, &field);)
        if (field.type == WIRE_VARINT && field.number < COUNT_OF(numbers))
            numbers[field.number] = field.value;
    int64_t offset_ps = (int64_t)numbers[XEVENT_OFFSET_PS];
    int64_t duration_ps = MAX((int64_t)numbers[XEVENT_DURATION_PS], 0);
    event->metadata = look_up(&plane->events, numbers[XEVENT_NAME]);
    event->has_time = numbers[XEVENT_OCCURRENCES] == 0;
    event->start_ps = (uint16_t)((offset_ps % 1000 + 1000) % 1000);
    event->start_ns = line->time_ns + offset_ps / 1000 - (offset_ps % 1000 < 0);
    /* Both ends are rounded down, so that spans still nest. */
    event->duration_ns = duration_ps / 1000 + (event->start_ps + duration_ps % 1000) / 1000;
    return rest.length == 0;
}

bool xspace_next_event(const struct xspace_plane *plane, struct xspace_line *line,
                       struct xspace_event *event)
{
    for (struct proto_range range; next_message(plane->file, &line->rest, XLINE_EVENT, &range);) {
        event->message = proto_file_load(plane->file, range);
        bool is_sound = decode_event(plane, line, event);
        if (is_sound && event->metadata)
            return true;
        proto_file_note_damage(plane->file, range.at,
                               is_sound ? "an event has no name" : "an event is malformed");
    }
    return false;
}

static bool note_program(struct xspace_plane *plane, struct text name)
{
    const char *open = memrchr(name.bytes, '(', name.length);
    if (!open || name.bytes[name.length - 1] != ')')
        return true;
    uint64_t id = 0;
    for (const char *digit = open + 1; *digit != ')'; digit++) {
        if (*digit < '0' || *digit > '9')
            return true;
        id = 10 * id + (uint64_t)(*digit - '0');
    }
    return map_put(&plane->programs, id, plane->events.entries.count);
}

static bool add_metadata(struct xspace_plane *plane, struct xspace_table *table, struct text entry)
{
    uint64_t id = 0;
    struct text value = TEXT("");
    struct proto_field field;
    while (proto_next(&entry, &field)) {
        if (proto_is(&field, XENTRY_KEY, WIRE_VARINT))
            id = field.value;
        else if (proto_is(&field, XENTRY_VALUE, WIRE_LENGTH))
            value = field.bytes;
    }
    if (entry.length > 0)
        return true; /* its events are then noted as damaged */
    char *copy = malloc(value.length + 1);
    struct xspace_metadata *added = copy ? ARRAY_PUSH(&table->entries) : NULL;
    if (!added) {
        free(copy);
        return false;
    }
    value.bytes = memcpy(copy, value.bytes, value.length);
    *added = (struct xspace_metadata){value, TEXT(""), TEXT("")};
    while (proto_next(&value, &field)) {
        if (proto_is(&field, XMETADATA_NAME, WIRE_LENGTH))
            added->name = field.bytes;
        else if (proto_is(&field, XMETADATA_TITLE, WIRE_LENGTH))
            added->title = field.bytes;
    }
    return map_put(&table->positions, id, table->entries.count) &&
           (table != &plane->events || note_program(plane, added->name));
}

void xspace_plane_load(struct xspace_plane *plane)
{
    struct proto_field field;
    for (struct proto_range rest = plane->range, entry;
         proto_file_next(plane->file, &rest, &field, &entry);) {
        struct xspace_table *table =
            proto_is(&field, XPLANE_EVENT_NAME, WIRE_LENGTH)  ? &plane->events
            : proto_is(&field, XPLANE_STAT_NAME, WIRE_LENGTH) ? &plane->stats
                                                              : NULL;
        if (table && !add_metadata(plane, table, proto_file_load(plane->file, entry)))
            plane->file->error = -ENOMEM;
    }
}

static void free_table(struct xspace_table *table)
{
    ARRAY_EACH (entry, &table->entries)
        free((char *)entry->message.bytes);
    free(table->entries.items);
    map_free(&table->positions);
}

void xspace_plane_free(struct xspace_plane *plane)
{
    free_table(&plane->events);
    free_table(&plane->stats);
    map_free(&plane->programs);
}

bool xspace_stat(const struct xspace_plane *plane, struct text message, struct trace_arg *stat)
{
    uint64_t key = 0;
    *stat = (struct trace_arg){.type = SIDETRACE_ARG_NULL};
    for (struct proto_field field; proto_next(&message, &field);) {
        const struct xspace_metadata *named;
        if (proto_is(&field, XSTAT_KEY, WIRE_VARINT)) {
            key = field.value;
        } else if (proto_is(&field, XSTAT_INT, WIRE_VARINT) ||
                   proto_is(&field, XSTAT_UINT, WIRE_VARINT)) {
            *stat = (struct trace_arg){.type = SIDETRACE_ARG_INT, .integer = (int64_t)field.value};
        } else if (proto_is(&field, XSTAT_DOUBLE, WIRE_FIXED64)) {
            stat->type = SIDETRACE_ARG_DOUBLE;
            memcpy(&stat->real, &field.value, sizeof stat->real);
        } else if (proto_is(&field, XSTAT_STRING, WIRE_LENGTH)) {
            *stat = (struct trace_arg){.type = SIDETRACE_ARG_TEXT, .text = field.bytes};
        } else if (proto_is(&field, XSTAT_REFERENCE, WIRE_VARINT) &&
                   (named = look_up(&plane->stats, field.value))) {
            *stat = (struct trace_arg){.type = SIDETRACE_ARG_TEXT, .text = named->name};
        }
    }
    const struct xspace_metadata *name = look_up(&plane->stats, key);
    stat->key = name ? name->name : TEXT("");
    return name && stat->type != SIDETRACE_ARG_NULL;
}

static void add_stats(const struct xspace_plane *plane, struct text message, uint32_t number,
                      struct xspace_args *args)
{
    for (struct proto_field field;
         args->count < XSPACE_MAX_STATS && proto_next(&message, &field);) {
        struct trace_arg *stat = &args->items[args->count];
        /* `_src` is a file of XLA's own source, and would double the size of a trace. */
        if (!proto_is(&field, number, WIRE_LENGTH) || !xspace_stat(plane, field.bytes, stat) ||
            text_is(stat->key, "_src"))
            continue;
        const struct trace_arg *same = args->items;
        while (!text_equals(same->key, stat->key))
            same++;
        args->count += same == stat;
    }
}

void xspace_event_args(const struct xspace_plane *plane, const struct xspace_event *event,
                       struct xspace_args *args)
{
    args->count = 0;
    add_stats(plane, event->message, XEVENT_STAT, args);
    add_stats(plane, event->metadata->message, XMETADATA_STAT, args);
}

struct text xspace_module_name(const struct xspace_plane *plane, int64_t program_id)
{
    uint64_t position = map_get(&plane->programs, (uint64_t)program_id);
    if (position == 0)
        return TEXT("");
    struct text name = plane->events.entries.items[position - 1].name;
    name.length = (size_t)((const char *)memrchr(name.bytes, '(', name.length) - name.bytes);
    return name;
}
