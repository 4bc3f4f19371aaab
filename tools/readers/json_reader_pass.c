#include "readers/json_reader_pass.h"

#include <stdlib.h>

#include "base/number.h"
#include "model/report.h"

/* The year 2001. Later times count from the epoch, and need no base. */
#define EPOCH_TIMES_FROM_NS (1000000000 * SECOND)

static void check(struct json_pass *pass, int err)
{
    if (err != 0 && pass->consumer_error == 0) {
        pass->consumer_error = err;
        json_fail(&pass->json, "stopped");
    }
}

static void send_event(struct json_pass *pass, const struct trace_event *event)
{
    if (!pass->json.error)
        check(pass, pass->consumer->event(pass->consumer, event));
}

static void name_row(struct json_pass *pass, struct text name)
{
    const struct trace_event *event = &pass->entry.event;
    check(pass, map_put(&pass->named_rows, json_row_key(event), 1) ? 0 : -ENOMEM);
    send_event(pass, &(struct trace_event){.kind = EVENT_ROW_NAME,
                                           .category = TEXT(""),
                                           .name = name,
                                           .pid = event->pid,
                                           .tid = event->tid,
                                           .self_ns = SIDETRACE_UNSET});
}

static void note_time(struct json_pass *pass, const struct trace_event *event)
{
    pass->first_ns = MIN(pass->first_ns, event->start_ns);
    pass->last_ns = MAX(pass->last_ns, event->start_ns + event->duration_ns);
}

static void apply_base(struct json_pass *pass, struct trace_event *event)
{
    if (UNLIKELY(pass->find_base)) {
        if (event->start_ns < EPOCH_TIMES_FROM_NS)
            pass->base_ns = pass->find_base(pass);
        pass->find_base = NULL;
    }
    event->start_ns += pass->base_ns;
    if (event->start_ns > LARGEST_TIME_NS || event->start_ns < -LARGEST_TIME_NS)
        json_fail(&pass->json, "a time is out of range");
}

static void begin_async(struct json_pass *pass, struct trace_event *event)
{
    check(pass, json_async_begin(&pass->async, &pass->entry));
    if (map_get(&pass->named_rows, json_row_key(event)) == 0)
        name_row(pass, TEXT("async"));
    check(pass, json_pairs_begin(&pass->pairs, event));
}

static void send_own_flow(struct json_pass *pass, const struct trace_event *span)
{
    const struct json_entry *entry = &pass->entry;
    send_event(pass, &(struct trace_event){
                         entry->has_flow_in ? EVENT_FLOW_END : EVENT_FLOW_START, TEXT("flow"),
                         TEXT("flow"), span->pid, span->tid, span->start_ns,
                         .self_ns = SIDETRACE_UNSET, .id = entry->flow_id,
                         .flow_goes_on = entry->has_flow_in && entry->has_flow_out});
}

static void send_timed(struct json_pass *pass, char phase, struct trace_event *event)
{
    switch (phase) {
    case 'X':
        event->kind = EVENT_SPAN;
        break;
    case 'i':
    case 'I':
    case 'R':
    case 'n':
    case 'T':
    case 'p':
        event->kind = EVENT_INSTANT;
        break;
    case 'C':
        event->kind = EVENT_COUNTER;
        break;
    case 's':
    case 't':
    case 'f':
        event->kind = phase == 's' ? EVENT_FLOW_START : EVENT_FLOW_END;
        event->flow_goes_on = phase == 't';
        event->id = pass->entry.flow_id;
        break;
    case 'b':
    case 'S':
        begin_async(pass, event);
        return;
    case 'e':
    case 'F':
        if (json_async_end(&pass->async, &pass->entry))
            check(pass, json_pairs_end(&pass->pairs, event, pass->consumer));
        else
            pass->pairs.unmatched_ends++;
        return;
    case 'B':
        check(pass, json_pairs_begin(&pass->pairs, event));
        return;
    case 'E':
        check(pass, json_pairs_end(&pass->pairs, event, pass->consumer));
        return;
    default:
        pass->foreign++;
        return;
    }
    send_event(pass, event);
}

static void take_entry(struct json_pass *pass)
{
    struct json_entry *entry = &pass->entry;
    struct trace_event *event = &entry->event;
    if (entry->phase == 0 && !entry->has_time)
        return; /* some writers end the array with {}, to follow the last comma */
    check(pass, json_processes_note(&pass->processes, entry));
    if (entry->phase == 'M') {
        if (text_is(event->name, "thread_name"))
            name_row(pass, json_metadata_text(event, "name"));
        if (entry->has_time)
            pass->named_ns = MIN(pass->named_ns, event->start_ns);
        return;
    }
    if (!entry->has_time) {
        pass->untimed++;
        return;
    }
    if (entry->has_tid_title && map_get(&pass->named_rows, json_row_key(event)) == 0)
        name_row(pass, buffer_text(&entry->tid_title));
    if (entry->phase != 'X')
        event->duration_ns = 0;
    note_time(pass, event);
    apply_base(pass, event);
    if (!pass->json.error)
        send_timed(pass, entry->phase, event);
    if (entry->has_flow_in || entry->has_flow_out)
        send_own_flow(pass, event);
}

static void report_progress(struct json_pass *pass)
{
    int64_t position = pass->pieces.current->status.position;
    int64_t size = pass->pieces.input.size;
    if (position == pass->reported_position)
        return;
    pass->reported_position = position;
    double fraction = size > 0 ? (double)position / (double)size : 0;
    if (pass->consumer->progress && !pass->json.error)
        check(pass, pass->consumer->progress(pass->consumer, MIN(fraction, 1)));
}

/* False unless a worker has parsed the next event. */
static bool take_parsed_run(struct json_pass *pass)
{
    struct json *json = &pass->json;
    json_peek(json); /* the event may begin in the next piece */
    struct json_piece *piece = pass->pieces.current;
    if (!json_batch_seek(&piece->batch, piece->text, json))
        return false;
    while (!json->error && json_batch_take(&piece->batch, piece->text, json, &pass->entry))
        take_entry(pass);
    return true;
}

static void read_events(struct json_pass *pass)
{
    struct json *json = &pass->json;
    json_enter_array(json);
    pass->has_events |= !json->error;
    while (json_next_item(json)) {
        if (pass->pieces.thread_count == 1 || !take_parsed_run(pass)) {
            json_entry_read(&pass->entry, json);
            if (!json->error && !json_entry_is_skipped(&pass->entry))
                take_entry(pass);
        }
        report_progress(pass);
    }
}

static void read_devices(struct json_pass *pass)
{
    for (json_enter_array(&pass->json); json_next_item(&pass->json);) {
        json_entry_read_device(&pass->entry, &pass->json);
        send_event(pass, &pass->entry.event);
    }
}

static int64_t read_integer(struct json *json)
{
    int64_t value = 0;
    if (json_peek(json) != JSON_STRING)
        return json_integer(json);
    if (number_scaled(json_string(json), 1, &value) != 0)
        json_fail(json, "expected a number");
    return value;
}

static void read_distributed_info(struct json *json, struct trace_info *info)
{
    for (json_enter_object(json); json_next_key(json);) {
        if (json_key_is(json, "rank"))
            info->report.rank = read_integer(json);
        else if (json_key_is(json, "world_size"))
            info->process.world_size = read_integer(json);
        else if (json_key_is(json, "backend"))
            JSON_COPY_STRING(json, info->process.backend);
        else
            json_skip(json);
    }
}

static void read_base(struct json_pass *pass)
{
    int64_t base_ns = json_peek(&pass->json) == JSON_STRING ? read_integer(&pass->json)
                                                            : json_clock_ns(&pass->json);
    if (base_ns > LARGEST_TIME_NS || base_ns < -LARGEST_TIME_NS)
        json_fail(&pass->json, "a time is out of range");
    if (pass->json.error)
        return;
    pass->base_ns = base_ns;
    pass->find_base = NULL;
}

/* False if it is a program's own key of that name. */
static bool read_job(struct text value, struct job_facts *job)
{
    struct json json;
    json_open_text(&json, value);
    bool is_ours = job_facts_read(&json, job);
    json_close(&json);
    return is_ours;
}

static void read_metadata(struct json_pass *pass)
{
    struct buffer *member = &pass->member;
    size_t key_length = json_key(&pass->json).length;
    member->length = 0;
    buffer_add(member, json_key(&pass->json).bytes, key_length);
    bool fits = json_copy_value(&pass->json, member);
    check(pass, member->failed ? -ENOMEM : 0);
    if (!fits || pass->json.error)
        return;
    struct trace_arg value = {.key = TEXT("value"),
                              .type = SIDETRACE_ARG_JSON,
                              .text = {member->bytes + key_length, member->length - key_length}};
    if (text_is((struct text){member->bytes, key_length}, JOB_KEY) &&
        read_job(value.text, &pass->info.job))
        return;
    send_event(pass, &(struct trace_event){.kind = EVENT_METADATA,
                                           .category = TEXT(""),
                                           .name = {member->bytes, key_length},
                                           .self_ns = SIDETRACE_UNSET,
                                           .args = &value,
                                           .arg_count = 1});
}

/* A value of another type is someone else's, and is passed over. */
static bool comes_next(struct json *json, enum json_type type)
{
    bool is_next = json_peek(json) == type;
    if (!is_next)
        json_skip(json);
    return is_next;
}

static void read_member(struct json_pass *pass)
{
    struct json *json = &pass->json;
    if (json_key_is(json, "traceEvents")) {
        read_events(pass);
    } else if (json_key_is(json, "baseTimeNanoseconds")) {
        read_base(pass);
    } else if (json_key_is(json, "deviceProperties")) {
        if (comes_next(json, JSON_ARRAY))
            read_devices(pass);
    } else if (json_key_is(json, "distributedInfo")) {
        if (comes_next(json, JSON_OBJECT))
            read_distributed_info(json, &pass->info);
    } else if (json_key_is(json, "sidetrace")) {
        if (comes_next(json, JSON_OBJECT))
            report_read_json(json, &pass->info.report);
    } else if (json_key_is(json, "host_name")) {
        if (comes_next(json, JSON_STRING))
            JSON_COPY_STRING(json, pass->info.report.host);
    } else if (json_key_is(json, "schemaVersion") || json_key_is(json, "displayTimeUnit") ||
               json_key_is(json, "traceName") || json_key_is(json, "trace_id")) {
        json_skip(json); /* they describe the file, and a writer gives its own */
    } else {
        read_metadata(pass);
    }
}

struct json_pass *json_pass_new(struct event_consumer *consumer,
                                const struct json_read_options *options)
{
    struct json_pass *pass = calloc(1, sizeof *pass);
    if (!pass)
        return NULL;
    pass->consumer = consumer;
    pass->options = options;
    json_entry_init(&pass->entry, consumer);
    pass->first_ns = pass->named_ns = NEVER;
    pass->last_ns = -LARGEST_TIME_NS;
    pass->info.process.world_size = 1;
    report_init(&pass->info.report);
    return pass;
}

void json_pass_run(struct json_pass *pass, int fd)
{
    struct json *json = &pass->json;
    json_pieces_open(&pass->pieces, fd, pass->options, pass->consumer);
    json_open_stream(json, json_pieces_next, &pass->pieces);
    json->is_lenient = true;
    if (json_peek(json) == JSON_ARRAY) {
        pass->find_base = NULL;
        read_events(pass);
    } else {
        for (json_enter_object(json); json_next_key(json);)
            read_member(pass);
    }
    if (json_close(json) == -ENOMEM)
        check(pass, -ENOMEM);
    json_pieces_close(&pass->pieces);
    if (pass->consumer_error == 0 && (!json->error || json->is_cut))
        pass->consumer_error = json_pairs_finish(
            &pass->pairs, MIN(MIN(pass->last_ns, LARGEST_TIME_NS) + pass->base_ns, LARGEST_TIME_NS),
            pass->consumer);
    if (pass->info.report.id[0]) /* ours are named as the window opens; others', at any time */
        pass->first_ns = MIN(pass->first_ns, pass->named_ns);
    int64_t start_ns = pass->base_ns + (pass->first_ns == NEVER ? 0 : pass->first_ns);
    pass->info.start_ns = MAX(MIN(start_ns, LARGEST_TIME_NS), -LARGEST_TIME_NS);
    json_processes_describe(&pass->processes, &pass->info);
}

void json_pass_free(struct json_pass *pass)
{
    if (!pass)
        return;
    json_entry_free(&pass->entry);
    json_pairs_free(&pass->pairs);
    json_async_free(&pass->async);
    json_processes_free(&pass->processes);
    map_free(&pass->named_rows);
    buffer_free(&pass->member);
    free(pass);
}
