/* Writes the event stream in Perfetto's format: here, each event is encoded. See perfetto.h. */
#include "base/escape.h"
#include "base/map.h"
#include "base/string_table.h"
#include "model/report.h"
#include "writers/json_writer.h"
#include "writers/perfetto.h"

enum { RUN_SIZE = 4 * MIB };

struct perfetto_writer {
    struct perfetto_packets packets;
    struct perfetto_timeline timeline;
    struct string_table ids; /* by table; a string that was forgotten gets a new id */
    int64_t last_ids[ARG_STRINGS + 1];
    struct map tracks;                  /* from a hash of a kind, a pid and a tid to a uuid */
    struct string_table counters;       /* by pid, a number for each counter's name */
    struct string_table counter_tracks; /* by that number, a uuid for each key */
    struct buffer fields;
    struct buffer title;
    struct buffer devices; /* the items of a JSON array */
};

/* Returns 0, which is no id and no uuid. */
static int64_t fail_for_memory(struct perfetto_writer *writer)
{
    perfetto_fail(&writer->packets, -ENOMEM);
    return 0;
}

static int64_t id_of(struct perfetto_writer *writer, enum interned_table table, struct text text)
{
    int64_t *id = string_table_cached_value(&writer->ids, table, text);
    if (!id)
        return fail_for_memory(writer);
    if (*id != 0)
        return *id;
    *id = ++writer->last_ids[table];
    struct buffer *out = perfetto_begin_packet(&writer->packets, PACKET_INTERNED);
    size_t entry = proto_begin(out, table);
    proto_add_integer(out, INTERNED_ID, *id);
    proto_add_string(out, INTERNED_STRING, text);
    proto_end(out, entry);
    perfetto_end_packet(&writer->packets);
    return *id;
}

/* Gives the uuid of a track, and tells whether it is new. */
static bool take_track(struct perfetto_writer *writer, unsigned kind, int64_t pid, int64_t tid,
                       int64_t *uuid)
{
    uint64_t key = hash_add(hash_add(kind, pid), tid);
    *uuid = (int64_t)map_get(&writer->tracks, key);
    if (*uuid != 0)
        return false;
    *uuid = perfetto_add_track(&writer->timeline);
    if (*uuid != 0 && !map_put(&writer->tracks, key, (uint64_t)*uuid))
        perfetto_fail(&writer->packets, -ENOMEM);
    return true;
}

/* The track of a process or a thread. It is described at first sight, and again to name it. */
static int64_t owned_track(struct perfetto_writer *writer, unsigned kind, int64_t pid, int64_t tid,
                           struct text name)
{
    int64_t uuid;
    if (!take_track(writer, kind, pid, tid, &uuid) && name.length == 0)
        return uuid;
    struct buffer *out = perfetto_begin_packet(&writer->packets, PACKET_TRACK);
    proto_add_integer(out, TRACK_UUID, uuid);
    size_t owner = proto_begin(out, kind);
    proto_add_integer(out, OWNER_PID, (int32_t)pid);
    if (kind == TRACK_THREAD)
        proto_add_integer(out, OWNER_TID, (int32_t)tid);
    if (name.length > 0)
        proto_add_string(out, kind == TRACK_THREAD ? OWNER_THREAD_NAME : OWNER_PROCESS_NAME, name);
    proto_end(out, owner);
    perfetto_end_packet(&writer->packets);
    return uuid;
}

static void add_arg(struct perfetto_writer *writer, const struct trace_arg *arg)
{
    if (arg->type == SIDETRACE_ARG_FLOW_FROM || arg->type == SIDETRACE_ARG_FLOW_TO)
        return;
    struct buffer *out = &writer->fields;
    size_t begun = proto_begin(out, TRACK_EVENT_ARG);
    proto_add_integer(out, ARG_KEY, id_of(writer, ARG_KEYS, arg->key));
    if (arg->type == SIDETRACE_ARG_INT)
        proto_add_integer(out, ARG_INT, arg->integer);
    else if (arg->type == SIDETRACE_ARG_BOOL)
        proto_add_integer(out, ARG_BOOL, arg->integer != 0);
    else if (arg->type == SIDETRACE_ARG_DOUBLE)
        proto_add_double(out, ARG_DOUBLE, arg->real);
    else if (arg->type == SIDETRACE_ARG_TEXT || arg->type == SIDETRACE_ARG_JSON)
        proto_add_integer(out, ARG_STRING_ID, id_of(writer, ARG_STRINGS, arg->text));
    else
        proto_add_integer(out, ARG_STRING_ID, id_of(writer, ARG_STRINGS, TEXT("null")));
    proto_end(out, begun);
}

static void add_slice_fields(struct perfetto_writer *writer, const struct trace_event *event)
{
    bool lasts = event->kind == EVENT_SPAN && event->duration_ns > 0;
    proto_add_integer(&writer->fields, TRACK_EVENT_TYPE, lasts ? TYPE_BEGIN : TYPE_INSTANT);
    if (event->is_clipped)
        add_arg(writer, &(struct trace_arg){TEXT("clipped"), SIDETRACE_ARG_BOOL, {1}});
    if (event->is_unfinished)
        add_arg(writer, &(struct trace_arg){TEXT("unfinished"), SIDETRACE_ARG_BOOL, {1}});
    for (size_t at = 0; at < event->arg_count; at++)
        add_arg(writer, &event->args[at]);
    if (event->id != 0)
        add_arg(writer, &(struct trace_arg){TEXT("External id"), SIDETRACE_ARG_INT, {event->id}});
}

/* This form finds its slice by time, as in JSON. The newer one would have to be inside the slice's
 * own packet, and has no name. */
static void add_flow_fields(struct buffer *out, const struct trace_event *point)
{
    size_t legacy = proto_begin(out, TRACK_EVENT_LEGACY);
    proto_add_integer(out, LEGACY_PHASE,
                      point->kind == EVENT_FLOW_START ? 's'
                      : point->flow_goes_on           ? 't'
                                                      : 'f');
    proto_add_integer(out, LEGACY_BINDS_TO_ENCLOSING, true);
    proto_add_integer(out, LEGACY_ID, point->id);
    proto_end(out, legacy);
}

static void add_to_row(struct perfetto_writer *writer, const struct trace_event *event)
{
    struct buffer *out = &writer->fields;
    if (event->category.length > 0)
        proto_add_integer(out, TRACK_EVENT_CATEGORY, id_of(writer, CATEGORIES, event->category));
    proto_add_integer(out, TRACK_EVENT_NAME, id_of(writer, EVENT_NAMES, event->name));
    if (event->kind == EVENT_SPAN || event->kind == EVENT_INSTANT)
        add_slice_fields(writer, event);
    else
        add_flow_fields(out, event);
    int64_t row = owned_track(writer, TRACK_THREAD, event->pid, event->tid, TEXT(""));
    perfetto_place(&writer->timeline, row, event, out);
}

/* Titled as Perfetto titles a counter from JSON. */
static int64_t counter_track(struct perfetto_writer *writer, const struct trace_event *counter,
                             struct text key)
{
    int64_t *number = string_table_value(&writer->counters, (uint64_t)counter->pid, counter->name);
    if (number && *number == 0)
        *number = (int64_t)writer->counters.entries.count;
    int64_t *known =
        number ? string_table_value(&writer->counter_tracks, (uint64_t)*number, key) : NULL;
    if (!known)
        return fail_for_memory(writer);
    if (*known != 0)
        return *known;
    int64_t uuid = *known = perfetto_add_track(&writer->timeline);
    struct buffer *title = &writer->title;
    title->length = 0;
    buffer_add(title, counter->name.bytes, counter->name.length);
    buffer_add_byte(title, ' ');
    buffer_add(title, key.bytes, key.length);
    int64_t process = owned_track(writer, TRACK_PROCESS, counter->pid, 0, TEXT(""));
    struct buffer *out = perfetto_begin_packet(&writer->packets, PACKET_TRACK);
    proto_add_integer(out, TRACK_UUID, uuid);
    proto_add_integer(out, TRACK_PARENT, process);
    proto_add_string(out, TRACK_NAME, buffer_text(title));
    proto_add_bytes(out, TRACK_COUNTER, TEXT(""));
    perfetto_end_packet(&writer->packets);
    return uuid;
}

static void add_counter(struct perfetto_writer *writer, const struct trace_event *counter)
{
    for (size_t at = 0; at < counter->arg_count; at++) {
        const struct trace_arg *arg = &counter->args[at];
        if (arg->type == SIDETRACE_ARG_INT)
            proto_add_integer(&writer->fields, TRACK_EVENT_INT, arg->integer);
        else if (arg->type == SIDETRACE_ARG_DOUBLE)
            proto_add_double(&writer->fields, TRACK_EVENT_DOUBLE, arg->real);
        else
            continue;
        proto_add_integer(&writer->fields, TRACK_EVENT_TYPE, TYPE_COUNTER);
        perfetto_place(&writer->timeline, counter_track(writer, counter, arg->key), counter,
                       &writer->fields);
    }
}

static void add_metadata(struct perfetto_writer *writer, struct text name, struct text value)
{
    struct buffer *out = perfetto_begin_packet(&writer->packets, PACKET_CHROME_EVENTS);
    size_t entry = proto_begin(out, CHROME_METADATA);
    proto_add_string(out, METADATA_NAME, name);
    proto_add_string(out, METADATA_STRING, value);
    proto_end(out, entry);
    perfetto_end_packet(&writer->packets);
}

static struct json_emitter begin_value(struct perfetto_writer *writer)
{
    writer->title.length = 0;
    return json_spaced(&writer->title, json_add_text);
}

static int status_of(const struct perfetto_writer *writer)
{
    return writer->title.failed || writer->devices.failed ? -ENOMEM : writer->packets.file->error;
}

static int take_event(void *state, const struct trace_event *event)
{
    struct perfetto_writer *writer = state;
    if (event->kind == EVENT_COUNTER)
        add_counter(writer, event);
    else if (event->kind <= EVENT_FLOW_END)
        add_to_row(writer, event);
    else if (event->kind == EVENT_ROW_NAME)
        owned_track(writer, TRACK_THREAD, event->pid, event->tid, event->name);
    else if (event->kind == EVENT_CHILD_NAME || event->kind == EVENT_DEVICE_NAME)
        owned_track(writer, TRACK_PROCESS, event->pid, 0, event->name);
    else if (event->kind == EVENT_DEVICE)
        json_add_device(&writer->devices, event);
    else if (event->kind == EVENT_METADATA && event->arg_count == 1 &&
             event->args->type == SIDETRACE_ARG_JSON)
        add_metadata(writer, event->name, event->args->text);
    return status_of(writer);
}

static int begin(void *state, struct outfile *file, const struct trace_info *info)
{
    struct perfetto_writer *writer = state;
    writer->packets.file = file;
    writer->timeline.packets = &writer->packets;
    writer->timeline.sorter = (struct sorter){.beside = file->path, .run_size = RUN_SIZE};
    perfetto_begin_sequence(&writer->packets);
    if (info->report.pid != SIDETRACE_UNSET)
        owned_track(writer, TRACK_PROCESS, info->report.pid, 0, text_of(info->process.name));
    if (trace_has_report(info)) {
        struct sidetrace_report report = info->report;
        COPY_STRING(report.output, file->path);
        report_add_json(&writer->title, &report, json_add_text);
        add_metadata(writer, TEXT("sidetrace"), buffer_text(&writer->title));
    }
    struct json_emitter json = begin_value(writer);
    json_add_distributed_info(&json, NULL, info);
    add_metadata(writer, TEXT("distributedInfo"), buffer_text(&writer->title));
    if (job_facts_are_known(&info->job)) {
        json = begin_value(writer);
        job_facts_emit(&json, NULL, &info->job);
        add_metadata(writer, TEXT(JOB_KEY), buffer_text(&writer->title));
    }
    return status_of(writer);
}

static int end(void *state, struct event_consumer *consumer)
{
    struct perfetto_writer *writer = state;
    if (writer->devices.length > 0) {
        struct json_emitter json = begin_value(writer);
        json_emit_array(&json, NULL);
        json_emit_raw(&json, NULL, buffer_text(&writer->devices));
        json_end_array(&json);
        add_metadata(writer, TEXT("deviceProperties"), buffer_text(&writer->title));
    }
    return status_of(writer) ? status_of(writer)
                             : perfetto_write_timeline(&writer->timeline, consumer);
}

static void free_writer(void *state)
{
    struct perfetto_writer *writer = state;
    perfetto_packets_free(&writer->packets);
    perfetto_timeline_free(&writer->timeline);
    string_table_free(&writer->ids);
    string_table_free(&writer->counters);
    string_table_free(&writer->counter_tracks);
    map_free(&writer->tracks);
    buffer_free(&writer->fields);
    buffer_free(&writer->title);
    buffer_free(&writer->devices);
}

const struct trace_writer perfetto_format = {sizeof(struct perfetto_writer), begin, take_event, end,
                                             .free = free_writer};
