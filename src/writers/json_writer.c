#include "writers/json_writer.h"

#include <inttypes.h>

#include "base/escape.h"
#include "model/report.h"
#include "writers/writer.h"

/* Kineto's base is a multiple of this. Ranks then share a base, as HolisticTraceAnalysis needs. */
#define BASE_PERIOD_NS (7889238 * SECOND)

enum { FLUSH_SIZE = 256 * KIB, ARGUMENT_DEPTH = 4, DEVICE_SORT_OFFSET = 5000000 };

static int flush(struct json_writer *writer)
{
    int err = writer->pending.failed ? -ENOMEM
                                     : outfile_write(writer->file, buffer_text(&writer->pending));
    writer->pending.length = 0;
    return err;
}

static void add_place(struct json_writer *writer, int64_t pid, int64_t tid, int64_t time_ns)
{
    struct buffer *out = &writer->pending;
    buffer_add_string(out, ",\"pid\":");
    buffer_add_integer(out, pid);
    buffer_add_string(out, ",\"tid\":");
    buffer_add_integer(out, tid);
    buffer_add_string(out, ",\"ts\":");
    buffer_add_fixed(out, time_ns - writer->base_ns, 3);
}

/* Leaves the value to the caller, and then two braces to close. */
static void begin_metadata(struct json_writer *writer, const char *name, int64_t pid, int64_t tid,
                           const char *key)
{
    buffer_printf(&writer->pending, "{\"ph\":\"M\",\"name\":\"%s\"", name);
    add_place(writer, pid, tid, writer->start_ns);
    buffer_printf(&writer->pending, ",\"args\":{\"%s\":", key);
}

static void add_process(struct json_writer *writer, int64_t pid, struct text name,
                        struct text label, int64_t sort_index)
{
    struct buffer *out = &writer->pending;
    if (name.length > 0) { /* Perfetto counts an empty one as an error */
        begin_metadata(writer, "process_name", pid, 0, "name");
        json_add_text(out, name);
        buffer_add_string(out, "}},\n");
    }
    begin_metadata(writer, "process_labels", pid, 0, "labels");
    json_add_text(out, label);
    buffer_add_string(out, "}},\n");
    begin_metadata(writer, "process_sort_index", pid, 0, "sort_index");
    buffer_printf(out, "%" PRId64 "}}", sort_index);
}

static void add_report(struct json_writer *writer, const struct sidetrace_report *original)
{
    struct buffer *out = &writer->pending;
    struct sidetrace_report report = *original;
    COPY_STRING(report.output, writer->file->path);
    buffer_add_string(out, ",\n\"sidetrace\": ");
    report_add_json(out, &report, json_add_text);
    buffer_add_string(out, ",\n\"trace_id\": ");
    json_add_text(out, text_of(report.id));
}

int json_writer_begin(struct json_writer *writer, const struct trace_info *info)
{
    struct buffer *out = &writer->pending;
    writer->start_ns = info->start_ns;
    int64_t requesters_ns = MAX(info->start_ns - info->report.clock_offset_ns, 0);
    writer->base_ns = requesters_ns - requesters_ns % BASE_PERIOD_NS;
    if (writer->base_ns > info->start_ns) /* viewers drop negative times */
        writer->base_ns = info->start_ns - info->start_ns % BASE_PERIOD_NS;

    /* HolisticTraceAnalysis takes the first "rank": in the text, and needs the space after it. */
    buffer_printf(out,
                  "{\n\"schemaVersion\": 1,\n\"distributedInfo\": {\"rank\": %" PRId64
                  ", \"world_size\": %" PRId64,
                  info->report.rank, info->process.world_size);
    if (info->process.backend[0]) {
        buffer_add_string(out, ", \"backend\": ");
        json_add_text(out, text_of(info->process.backend));
    }
    buffer_add_byte(out, '}');
    if (trace_has_report(info))
        add_report(writer, &info->report);
    buffer_add_string(out, ",\n\"host_name\": ");
    json_add_text(out, text_of(info->report.host));
    buffer_printf(out,
                  ",\n\"displayTimeUnit\": \"ms\",\n\"baseTimeNanoseconds\": %" PRId64
                  ",\n\"traceEvents\": [\n",
                  writer->base_ns);

    int64_t pid = info->report.pid;
    writer->has_entries = pid != SIDETRACE_UNSET;
    if (writer->has_entries)
        add_process(writer, pid, text_of(info->process.name), TEXT("CPU"), pid);
    return 0;
}

static void add_row_name(struct json_writer *writer, const struct trace_event *row)
{
    begin_metadata(writer, "thread_name", row->pid, row->tid, "name");
    json_add_text(&writer->pending, row->name);
    buffer_add_string(&writer->pending, "}},\n");
    begin_metadata(writer, "thread_sort_index", row->pid, row->tid, "sort_index");
    buffer_printf(&writer->pending, "%" PRId64 "}}", row->tid);
}

static bool is_plain_json(struct text text)
{
    for (size_t at = 0; at < text.length; at++)
        if (text.bytes[at] < ' ' || text.bytes[at] > '~')
            return false;
    struct json json;
    json_open_text(&json, text);
    json.depth = ARGUMENT_DEPTH;
    json_skip(&json);
    return json_close(&json) == 0;
}

static void add_member(struct buffer *out, const struct trace_arg *arg)
{
    json_add_text(out, arg->key);
    buffer_add_byte(out, ':');
    if (arg->type == SIDETRACE_ARG_INT)
        buffer_add_integer(out, arg->integer);
    else if (arg->type == SIDETRACE_ARG_DOUBLE)
        json_add_double(out, arg->real);
    else if (arg->type == SIDETRACE_ARG_JSON && is_plain_json(arg->text))
        buffer_add(out, arg->text.bytes, arg->text.length);
    else if (arg->type == SIDETRACE_ARG_TEXT || arg->type == SIDETRACE_ARG_JSON)
        json_add_text(out, arg->text);
    else if (arg->type == SIDETRACE_ARG_BOOL)
        buffer_add_string(out, json_bool_text(arg->integer != 0));
    else
        buffer_add_string(out, "null");
    buffer_add_byte(out, ',');
}

static void add_arg(struct json_writer *writer, const struct trace_arg *arg)
{
    if (arg->type == SIDETRACE_ARG_FLOW_FROM || arg->type == SIDETRACE_ARG_FLOW_TO)
        return;
    if (writer->pending.length >= FLUSH_SIZE)
        flush(writer); /* one event may name a long text many times; the file keeps any error */
    add_member(&writer->pending, arg);
}

/* They wait for the end of the events. */
static int add_device(struct json_writer *writer, const struct trace_event *device)
{
    struct buffer *out = &writer->devices;
    if (out->length >= FLUSH_SIZE)
        return 0; /* far more than any machine has */
    buffer_add_string(out, out->length > 0 ? ",\n{" : "\n{");
    for (size_t at = 0; at < device->arg_count && out->length < FLUSH_SIZE; at++)
        add_member(out, &device->args[at]);
    buffer_add_string(out, "\"name\":");
    json_add_text(out, device->name);
    buffer_add_byte(out, '}');
    return out->failed ? -ENOMEM : 0;
}

static void add_args(struct json_writer *writer, const struct trace_event *event)
{
    struct buffer *out = &writer->pending;
    buffer_add_string(out, ",\"args\":{");
    if (event->id != 0) {
        buffer_add_string(out, "\"External id\":");
        buffer_add_integer(out, event->id);
        buffer_add_byte(out, ',');
    }
    if (event->is_clipped)
        buffer_add_string(out, "\"clipped\":true,");
    if (event->is_unfinished)
        buffer_add_string(out, "\"unfinished\":true,");
    for (size_t at = 0; at < event->arg_count; at++)
        add_arg(writer, &event->args[at]);
    out->length -= out->length > 0 && out->bytes[out->length - 1] == ',';
    buffer_add_byte(out, '}');
}

static void add_event(struct json_writer *writer, const struct trace_event *event)
{
    static const char *const openings[] = {
        [EVENT_SPAN] = "{\"ph\":\"X\",\"cat\":",
        [EVENT_INSTANT] = "{\"ph\":\"i\",\"s\":\"t\",\"cat\":",
        [EVENT_COUNTER] = "{\"ph\":\"C\",\"cat\":",
        [EVENT_FLOW_START] = "{\"ph\":\"s\",\"cat\":",
        [EVENT_FLOW_END] = "{\"ph\":\"f\",\"bp\":\"e\",\"cat\":",
    };
    struct buffer *out = &writer->pending;
    buffer_add_string(out, openings[event->kind]);
    json_add_text(out, event->category);
    buffer_add_string(out, ",\"name\":");
    json_add_text(out, event->name);
    add_place(writer, event->pid, event->tid, event->start_ns);
    if (event->kind == EVENT_SPAN) {
        buffer_add_string(out, ",\"dur\":");
        buffer_add_fixed(out, event->duration_ns, 3);
    }
    if (event->kind == EVENT_FLOW_START || event->kind == EVENT_FLOW_END) {
        buffer_add_string(out, ",\"id\":");
        buffer_add_integer(out, event->id);
    } else {
        add_args(writer, event);
    }
    buffer_add_byte(out, '}');
}

int json_writer_event(struct json_writer *writer, const struct trace_event *event)
{
    if (event->kind == EVENT_ROW_NAME && event->name.length == 0)
        return 0;
    if (event->kind == EVENT_DEVICE)
        return add_device(writer, event);
    if (event->kind == EVENT_METADATA)
        return json_metadata_add(&writer->metadata, event);
    if (writer->has_entries)
        buffer_add_string(&writer->pending, ",\n");
    writer->has_entries = true;
    if (event->kind == EVENT_ROW_NAME)
        add_row_name(writer, event);
    else if (event->kind == EVENT_CHILD_NAME)
        add_process(writer, event->pid, event->name,
                    event->category.length > 0 ? event->category : TEXT("child process"),
                    event->pid);
    else if (event->kind == EVENT_DEVICE_NAME)
        add_process(writer, event->pid, event->name, event->name,
                    DEVICE_SORT_OFFSET + MIN(event->pid, INT64_MAX - DEVICE_SORT_OFFSET));
    else
        add_event(writer, event);
    return writer->pending.length >= FLUSH_SIZE || writer->pending.failed ? flush(writer) : 0;
}

int json_writer_end(struct json_writer *writer)
{
    buffer_add_string(&writer->pending, "\n],\n\"deviceProperties\": [");
    buffer_add(&writer->pending, writer->devices.bytes, writer->devices.length);
    buffer_add_string(&writer->pending, "],\n");
    json_metadata_write(&writer->metadata, &writer->pending);
    buffer_add_string(&writer->pending, "\"traceName\": ");
    json_add_text(&writer->pending, text_of(writer->file->path));
    buffer_add_string(&writer->pending, "\n}\n");
    return flush(writer);
}

void json_writer_free(struct json_writer *writer)
{
    buffer_free(&writer->pending);
    buffer_free(&writer->devices);
    json_metadata_free(&writer->metadata);
}

static int begin(void *state, struct outfile *file, const struct trace_info *info)
{
    ((struct json_writer *)state)->file = file;
    return json_writer_begin(state, info);
}

static int take_event(void *state, const struct trace_event *event)
{
    return json_writer_event(state, event);
}

static int end(void *state, struct event_consumer *sink)
{
    (void)sink;
    return json_writer_end(state);
}

static void free_writer(void *state)
{
    json_writer_free(state);
}

const struct trace_writer json_format = {sizeof(struct json_writer), begin, take_event, end,
                                         free_writer};
