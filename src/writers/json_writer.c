#include "writers/json_writer.h"

#include "base/digits.h"
#include "model/report.h"
#include "writers/writer.h"

/* Kineto's base is a multiple of this. Ranks then share a base, as HolisticTraceAnalysis needs. */
#define BASE_PERIOD_NS (7889238 * SECOND)

/* Each flush wakes the file's thread, which is slow in a virtual machine. */
enum { FLUSH_SIZE = 768 * KIB, LONG_EVENT_SIZE = 128 * KIB };
enum { MAX_DEVICES_SIZE = 256 * KIB, ARGUMENT_DEPTH = 4, DEVICE_SORT_OFFSET = 5000000 };
/* For all of an event that comes between two strings. `pending` has this much from the start. */
enum { EVENT_ROOM = 320, CLAIM_AHEAD = 2 * KIB };

static int flush(struct json_writer *writer)
{
    int err = writer->pending.failed ? -ENOMEM : outfile_take(writer->file, &writer->pending);
    writer->pending.length = 0;
    return err;
}

/* Each entry of traceEvents has a line. */
static struct json_emitter begin_entry(struct json_writer *writer)
{
    if (writer->has_entries)
        buffer_add_string(&writer->pending, ",\n");
    writer->has_entries = true;
    struct json_emitter json = json_compact(&writer->pending, json_add_text);
    json_emit_object(&json, NULL);
    return json;
}

/* Leaves `args` open for one member. */
static struct json_emitter begin_metadata(struct json_writer *writer, const char *name, int64_t pid,
                                          int64_t tid)
{
    struct json_emitter json = begin_entry(writer);
    json_emit_string(&json, "ph", "M");
    json_emit_string(&json, "name", name);
    json_emit_integer(&json, "pid", pid);
    json_emit_integer(&json, "tid", tid);
    json_emit_fixed(&json, "ts", writer->start_ns - writer->base_ns, 3);
    json_emit_object(&json, "args");
    return json;
}

static void add_name(struct json_writer *writer, const char *name, int64_t pid, int64_t tid,
                     const char *key, struct text value)
{
    struct json_emitter json = begin_metadata(writer, name, pid, tid);
    json_emit_text(&json, key, value);
    json_end_object(&json);
    json_end_object(&json);
}

static void add_sort_index(struct json_writer *writer, const char *name, int64_t pid, int64_t tid,
                           int64_t index)
{
    struct json_emitter json = begin_metadata(writer, name, pid, tid);
    json_emit_integer(&json, "sort_index", index);
    json_end_object(&json);
    json_end_object(&json);
}

static void add_process(struct json_writer *writer, int64_t pid, struct text name,
                        struct text label, int64_t sort_index)
{
    if (name.length > 0) /* Perfetto counts an empty one as an error */
        add_name(writer, "process_name", pid, 0, "name", name);
    add_name(writer, "process_labels", pid, 0, "labels", label);
    add_sort_index(writer, "process_sort_index", pid, 0, sort_index);
}

static struct json_emitter *next_line(struct json_writer *writer)
{
    json_break_line(&writer->top_level);
    return &writer->top_level;
}

/* HolisticTraceAnalysis takes the first "rank": in the file, and needs the space after it. */
void json_add_distributed_info(struct json_emitter *json, const char *key,
                               const struct trace_info *info)
{
    json_emit_object(json, key);
    json_emit_integer(json, "rank", info->report.rank);
    json_emit_integer(json, "world_size", info->process.world_size);
    if (info->process.backend[0])
        json_emit_string(json, "backend", info->process.backend);
    json_end_object(json);
}

static void add_report(struct json_writer *writer, const struct sidetrace_report *original)
{
    struct sidetrace_report report = *original;
    COPY_STRING(report.output, writer->file->path);
    report_emit_json(next_line(writer), "sidetrace", &report);
    json_emit_string(next_line(writer), "trace_id", report.id);
}

int json_writer_begin(struct json_writer *writer, const struct trace_info *info)
{
    if (!buffer_reserve(&writer->pending, EVENT_ROOM))
        return -ENOMEM;
    writer->start_ns = info->start_ns;
    writer->job = info->job;
    int64_t requesters_ns = MAX(info->start_ns - info->report.clock_offset_ns, 0);
    writer->base_ns = requesters_ns - requesters_ns % BASE_PERIOD_NS;
    if (writer->base_ns > info->start_ns) /* viewers drop negative times */
        writer->base_ns = info->start_ns - info->start_ns % BASE_PERIOD_NS;

    writer->top_level = json_spaced(&writer->pending, json_add_text);
    json_emit_object(&writer->top_level, NULL);
    json_emit_integer(next_line(writer), "schemaVersion", 1);
    json_add_distributed_info(next_line(writer), "distributedInfo", info);
    if (trace_has_report(info))
        add_report(writer, &info->report);
    json_emit_string(next_line(writer), "host_name", info->report.host);
    json_emit_string(next_line(writer), "displayTimeUnit", "ms");
    json_emit_integer(next_line(writer), "baseTimeNanoseconds", writer->base_ns);
    json_emit_array(next_line(writer), "traceEvents");
    json_break_line(&writer->top_level);

    int64_t pid = info->report.pid;
    if (pid != SIDETRACE_UNSET)
        add_process(writer, pid, text_of(info->process.name), TEXT("CPU"), pid);
    return 0;
}

static void add_row_name(struct json_writer *writer, const struct trace_event *row)
{
    add_name(writer, "thread_name", row->pid, row->tid, "name", row->name);
    add_sort_index(writer, "thread_sort_index", row->pid, row->tid, row->tid);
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

static void add_arg_value(struct buffer *out, const struct trace_arg *arg)
{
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
}

static inline void add_arg(struct json_emitter *json, const struct trace_arg *arg)
{
    json_emit_key(json, arg->key);
    add_arg_value(json_begin_value(json, NULL), arg);
}

/* They wait for the end of the events. */
int json_add_device(struct buffer *out, const struct trace_event *device)
{
    if (out->length >= MAX_DEVICES_SIZE)
        return 0; /* far more than any machine has */
    struct json_emitter json = json_compact(out, json_add_text);
    json.needs_comma = out->length > 0;
    json_break_line(&json);
    json_emit_object(&json, NULL);
    for (size_t at = 0; at < device->arg_count && out->length + json.needs_comma < MAX_DEVICES_SIZE;
         at++)
        add_arg(&json, &device->args[at]);
    json_emit_text(&json, "name", device->name);
    json_end_object(&json);
    return out->failed ? -ENOMEM : 0;
}

/* ---- Events. Nearly all of a trace is these, so they go through a plain pointer. ---- */

#define PUT(at, literal) ((char *)memcpy(at, literal, sizeof(literal) - 1) + sizeof(literal) - 1)

/* Without memory the buffer has failed, and its old bytes may be written over. */
static inline char *take_room(struct buffer *out)
{
    return buffer_reserve(out, EVENT_ROOM) ? out->bytes + out->length : out->bytes;
}

static inline struct buffer *end_room(struct buffer *out, const char *at)
{
    out->length = (size_t)(at - out->bytes);
    return out;
}

__attribute__((always_inline)) static inline char *put_text(struct buffer *out, char *at,
                                                            struct text text)
{
    bool fits = text.length + EVENT_ROOM < (size_t)(out->bytes + out->capacity - at);
    char *end = fits ? json_put_plain_text(at, text) : NULL;
    if (end)
        return end;
    json_add_text(end_room(out, at), text);
    return take_room(out);
}

static inline char *put_args(struct json_writer *writer, char *at, const struct trace_event *event)
{
    struct buffer *out = &writer->pending;
    at = PUT(at, ",\"args\":{");
    if (event->id != 0)
        at = PUT(put_fixed(PUT(at, "\"External id\":"), event->id, 0), ",");
    if (event->is_clipped)
        at = PUT(at, "\"clipped\":true,");
    if (event->is_unfinished)
        at = PUT(at, "\"unfinished\":true,");
    bool has_comma = event->id != 0 || event->is_clipped || event->is_unfinished;
    for (size_t index = 0; index < event->arg_count; index++) {
        const struct trace_arg *arg = &event->args[index];
        if (arg->type == SIDETRACE_ARG_FLOW_FROM || arg->type == SIDETRACE_ARG_FLOW_TO)
            continue;
        if (UNLIKELY(at - out->bytes >= FLUSH_SIZE + LONG_EVENT_SIZE)) {
            end_room(out, at);
            flush(writer); /* an event may repeat a long string; the file keeps any error */
            at = take_room(out);
        }
        at = PUT(put_text(out, at, arg->key), ":");
        if (arg->type == SIDETRACE_ARG_INT) {
            at = put_fixed(at, arg->integer, 0);
        } else {
            add_arg_value(end_room(out, at), arg);
            at = take_room(out);
        }
        *at++ = ',';
        has_comma = true;
    }
    return PUT(at - has_comma, "}");
}

/* Events come in runs on one row. */
static inline char *put_row(struct json_row *row, char *at, const struct trace_event *event)
{
    if (UNLIKELY(row->length == 0 || row->pid != event->pid || row->tid != event->tid)) {
        char *end = put_fixed(PUT(row->text, ",\"pid\":"), event->pid, 0);
        end = PUT(put_fixed(PUT(end, ",\"tid\":"), event->tid, 0), ",\"ts\":");
        row->pid = event->pid;
        row->tid = event->tid;
        row->length = (size_t)(end - row->text);
    }
    return (char *)memcpy(at, row->text, JSON_LONGEST_ROW) + row->length;
}

static void add_event(struct json_writer *writer, const struct trace_event *event)
{
    static const char phases[] = {[EVENT_SPAN] = 'X',
                                  [EVENT_INSTANT] = 'i',
                                  [EVENT_COUNTER] = 'C',
                                  [EVENT_FLOW_START] = 's',
                                  [EVENT_FLOW_END] = 'f'};
    struct buffer *out = &writer->pending;
    char *at = take_room(out);
    for (size_t line = 0; line < 4; line++) /* the file's thread has read this buffer */
        claim_for_writing(at + CLAIM_AHEAD + 64 * line);
    at = PUT(writer->has_entries ? PUT(at, ",\n") : at, "{\"ph\":\"");
    writer->has_entries = true;
    *at++ = (char)(event->flow_goes_on ? 't' : phases[event->kind]);
    if (event->kind == EVENT_INSTANT)
        at = PUT(at, "\",\"s\":\"t"); /* its scope is the thread */
    else if (event->kind == EVENT_FLOW_END)
        at = PUT(at, "\",\"bp\":\"e"); /* it binds to the enclosing slice */
    at = put_text(out, PUT(at, "\",\"cat\":"), event->category);
    at = put_text(out, PUT(at, ",\"name\":"), event->name);
    at = put_fixed(put_row(&writer->row, at, event), event->start_ns - writer->base_ns, 3);
    if (event->kind == EVENT_SPAN)
        at = put_fixed(PUT(at, ",\"dur\":"), event->duration_ns, 3);
    if (event->kind == EVENT_FLOW_START || event->kind == EVENT_FLOW_END)
        at = put_fixed(PUT(at, ",\"id\":"), event->id, 0);
    else
        at = put_args(writer, at, event);
    end_room(out, PUT(at, "}"));
}

static int add_program_key(struct json_writer *writer, const struct trace_event *event)
{
    if (text_is(event->name, JOB_KEY)) /* the key is not reserved, so the program's own wins */
        writer->job = (struct job_facts){0};
    return json_metadata_add(&writer->metadata, event);
}

int json_writer_event(struct json_writer *writer, const struct trace_event *event)
{
    if (event->kind == EVENT_ROW_NAME && event->name.length == 0)
        return 0;
    if (event->kind == EVENT_DEVICE)
        return json_add_device(&writer->devices, event);
    if (event->kind == EVENT_METADATA)
        return add_program_key(writer, event);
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
    struct json_emitter *json = &writer->top_level;
    buffer_add_byte(json->out, '\n');
    json_end_array(json);
    json_emit_array(next_line(writer), "deviceProperties");
    buffer_add(json->out, writer->devices.bytes, writer->devices.length);
    json_end_array(json);
    if (job_facts_are_known(&writer->job))
        job_facts_emit(next_line(writer), JOB_KEY, &writer->job);
    json_break_line(json);
    json_metadata_write(&writer->metadata, json->out);
    json_emit_string(json, "traceName", writer->file->path);
    buffer_add_byte(json->out, '\n');
    json_end_object(json);
    buffer_add_byte(json->out, '\n');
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

static int end(void *state, struct event_consumer *consumer)
{
    (void)consumer;
    return json_writer_end(state);
}

static void free_writer(void *state)
{
    json_writer_free(state);
}

const struct trace_writer json_format = {sizeof(struct json_writer), begin, take_event, end,
                                         .free = free_writer};
