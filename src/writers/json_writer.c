#include "writers/json_writer.h"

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

/* Each entry of traceEvents has a line, and an emitter whose state the compiler can follow. */
static inline struct json_emitter begin_entry(struct json_writer *writer)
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
    if (out->length >= FLUSH_SIZE)
        return 0; /* far more than any machine has */
    struct json_emitter json = json_compact(out, json_add_text);
    json.needs_comma = out->length > 0;
    json_break_line(&json);
    json_emit_object(&json, NULL);
    for (size_t at = 0; at < device->arg_count && out->length + json.needs_comma < FLUSH_SIZE; at++)
        add_arg(&json, &device->args[at]);
    json_emit_text(&json, "name", device->name);
    json_end_object(&json);
    return out->failed ? -ENOMEM : 0;
}

static inline void add_args(struct json_writer *writer, struct json_emitter *json,
                            const struct trace_event *event)
{
    json_emit_object(json, "args");
    if (event->id != 0)
        buffer_add_integer(json_begin_value(json, "External id"), event->id);
    if (event->is_clipped)
        buffer_add_string(json_begin_value(json, "clipped"), "true");
    if (event->is_unfinished)
        buffer_add_string(json_begin_value(json, "unfinished"), "true");
    for (size_t at = 0; at < event->arg_count; at++) {
        const struct trace_arg *arg = &event->args[at];
        if (arg->type == SIDETRACE_ARG_FLOW_FROM || arg->type == SIDETRACE_ARG_FLOW_TO)
            continue;
        if (writer->pending.length >= FLUSH_SIZE)
            flush(writer); /* an event may repeat a long string; the file keeps any error */
        add_arg(json, arg);
    }
    json_end_object(json);
}

static inline void add_letter(struct buffer *out, char letter)
{
    buffer_add(out, (char[]){'"', letter, '"'}, 3);
}

/* It uses only the emitter's inline functions, so that the emitter itself is compiled away. */
static void add_event(struct json_writer *writer, const struct trace_event *event)
{
    static const char phases[] = {[EVENT_SPAN] = 'X',
                                  [EVENT_INSTANT] = 'i',
                                  [EVENT_COUNTER] = 'C',
                                  [EVENT_FLOW_START] = 's',
                                  [EVENT_FLOW_END] = 'f'};
    struct json_emitter json = begin_entry(writer);
    add_letter(json_begin_value(&json, "ph"), event->flow_goes_on ? 't' : phases[event->kind]);
    if (event->kind == EVENT_INSTANT)
        add_letter(json_begin_value(&json, "s"), 't'); /* its scope is the thread */
    else if (event->kind == EVENT_FLOW_END)
        add_letter(json_begin_value(&json, "bp"), 'e'); /* it binds to the enclosing slice */
    json_add_text(json_begin_value(&json, "cat"), event->category);
    json_add_text(json_begin_value(&json, "name"), event->name);
    buffer_add_integer(json_begin_value(&json, "pid"), event->pid);
    buffer_add_integer(json_begin_value(&json, "tid"), event->tid);
    buffer_add_fixed(json_begin_value(&json, "ts"), event->start_ns - writer->base_ns, 3);
    if (event->kind == EVENT_SPAN)
        buffer_add_fixed(json_begin_value(&json, "dur"), event->duration_ns, 3);
    if (event->kind == EVENT_FLOW_START || event->kind == EVENT_FLOW_END)
        buffer_add_integer(json_begin_value(&json, "id"), event->id);
    else
        add_args(writer, &json, event);
    json_end_object(&json);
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
