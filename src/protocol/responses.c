#include <inttypes.h>

#include "base/escape.h"
#include "model/report.h"
#include "protocol/protocol.h"

static const char *const type_names[ANSWER_TYPES] = {"ok",   "error", "status",
                                                     "news", "clock", "file"};
static const char *const origin_names[] = {"none", "environment", "program"};

const char *job_status_stage(const struct job_status *status)
{
    bool is_running = status->has_capture && status->capture.outcome == SIDETRACE_OUTCOME_RUNNING;
    return is_running ? sidetrace_stage_name(status->capture.stage) : "idle";
}

static void add_text(struct buffer *out, const char *key, const char *value)
{
    buffer_printf(out, ", \"%s\": %s", key, value[0] ? "" : "null");
    if (value[0])
        json_add_bytes(out, text_of(value));
}

static void add_number(struct buffer *out, const char *key, bool is_known, int64_t value,
                       int decimals)
{
    buffer_printf(out, ", \"%s\": %s", key, is_known ? "" : "null");
    if (is_known)
        buffer_add_fixed(out, value, decimals);
}

static void add_threads(struct buffer *out, const struct thread_places *threads)
{
    buffer_add_byte(out, '[');
    for (size_t at = 0; at < threads->count; at++) {
        const struct thread_place *place = &threads->items[at];
        buffer_printf(out, "%s{\"tid\": %" PRId64, at > 0 ? ", " : "", place->tid);
        add_text(out, "name", place->name);
        add_text(out, "inside", place->inside);
        add_number(out, "seconds", true, place->for_ns, 9);
        add_text(out, "last_ended", place->after);
        buffer_printf(out, ", \"stale\": %s", json_bool_text(place->is_stale));
        buffer_add_byte(out, '}');
    }
    buffer_add_byte(out, ']');
}

void job_status_add_json(struct buffer *out, const struct job_status *status)
{
    buffer_printf(out, "{\"pid\": %" PRId64, status->process.pid);
    add_text(out, "host", status->process.host);
    add_number(out, "rank", true, status->process.rank, 0);
    add_number(out, "world_size", true, status->process.facts.world_size, 0);
    add_number(out, "first_local_rank", true, status->process.first_local_rank, 0);
    add_number(out, "local_world_size", true, status->process.local_world_size, 0);
    add_text(out, "rank_from", origin_names[status->process.rank_origin]);
    add_text(out, "job", status->job);
    add_text(out, "command", status->command);
    add_number(out, "step", status->step >= 0, status->step, 0);
    add_number(out, "step_seconds", status->step_ns > 0, status->step_ns, 9);
    add_text(out, "step_source", status->step_source);
    add_text(out, "stage", job_status_stage(status));
    add_text(out, "paused", status->paused);
    buffer_printf(out, ", \"threads\": %s", status->has_flight ? "" : "null");
    if (status->has_flight)
        add_threads(out, &status->threads);
    buffer_printf(out, ", \"capture\": %s", status->has_capture ? "" : "null");
    if (status->has_capture)
        report_add_json(out, &status->capture, json_add_bytes);
    buffer_add_byte(out, '}');
}

void answer_encode(struct buffer *out, const struct answer *answer)
{
    const struct capture_progress *progress = &answer->progress;
    buffer_printf(out, "{\"type\": \"%s\"", type_names[answer->type]);
    if (answer->type == ANSWER_ERROR) {
        add_text(out, "reason", answer->reason);
        add_text(out, "message", answer->message);
    } else if (answer->type == ANSWER_STATUS) {
        add_text(out, "message", answer->message);
        buffer_add_string(out, ", \"status\": ");
        job_status_add_json(out, &answer->status);
    } else if (answer->type == ANSWER_PROGRESS) {
        buffer_printf(out, ", \"finished\": %s, \"write\": %s, \"cancelled\": %s",
                      json_bool_text(progress->is_finished),
                      json_bool_text(progress->awaits_conversion),
                      json_bool_text(progress->is_cancelled));
        buffer_printf(out, ", \"held\": %s, \"ready\": %s", json_bool_text(progress->is_held),
                      json_bool_text(progress->is_ready));
        add_number(out, "step", true, progress->step, 0);
        add_number(out, "step_seconds", true, progress->step_ns, 9);
        add_text(out, "journal", progress->journal);
        buffer_add_string(out, ", \"report\": ");
        report_add_json(out, &progress->report, json_add_bytes);
    } else if (answer->type != ANSWER_OK) {
        add_number(out, answer->type == ANSWER_CLOCK ? "unix_ns" : "size", true, answer->number, 0);
    }
    buffer_add_string(out, "}\n");
}

/* So that sums of what another host says cannot overflow. */
static int64_t read_within(struct json *json, int64_t scale, int64_t most)
{
    int64_t value = json_scaled(json, scale);
    if (value < 0 || value > most)
        json_fail(json, "a number is out of range");
    return json->error ? 0 : value;
}

static void read_threads(struct json *json, struct job_status *status)
{
    status->has_flight = true;
    for (json_enter_array(json); json_next_item(json);) {
        struct thread_place place = {0};
        for (json_enter_object(json); json_next_key(json);) {
            if (json_key_is(json, "tid"))
                place.tid = json_integer(json);
            else if (json_key_is(json, "name"))
                JSON_COPY_STRING(json, place.name);
            else if (json_key_is(json, "inside"))
                JSON_COPY_STRING(json, place.inside);
            else if (json_key_is(json, "seconds"))
                place.for_ns = read_within(json, SECOND, INT64_MAX / 2);
            else if (json_key_is(json, "stale"))
                place.is_stale = json_bool(json);
            else if (json_key_is(json, "last_ended"))
                JSON_COPY_STRING(json, place.after);
            else
                json_skip(json);
        }
        if (status->threads.count < MAX_PLACES)
            status->threads.items[status->threads.count++] = place;
    }
}

static void read_status(struct json *json, struct job_status *status)
{
    struct process_identity *process = &status->process;
    for (json_enter_object(json); json_next_key(json);) {
        if (json_key_is(json, "pid"))
            process->pid = json_integer(json);
        else if (json_key_is(json, "host"))
            JSON_COPY_STRING(json, process->host);
        else if (json_key_is(json, "rank"))
            process->rank = json_integer(json);
        else if (json_key_is(json, "world_size"))
            process->facts.world_size = json_integer(json);
        else if (json_key_is(json, "first_local_rank"))
            process->first_local_rank = read_within(json, 1, INT32_MAX);
        else if (json_key_is(json, "local_world_size"))
            process->local_world_size = read_within(json, 1, INT32_MAX);
        else if (json_key_is(json, "rank_from"))
            process->rank_origin = (enum rank_origin)(
                json_choice(json, origin_names, COUNT_OF(origin_names)) % COUNT_OF(origin_names));
        else if (json_key_is(json, "job"))
            JSON_COPY_STRING(json, status->job);
        else if (json_key_is(json, "command"))
            JSON_COPY_STRING(json, status->command);
        else if (json_key_is(json, "step"))
            status->step = json_integer(json);
        else if (json_key_is(json, "step_seconds"))
            status->step_ns = json_scaled(json, SECOND);
        else if (json_key_is(json, "step_source"))
            JSON_COPY_STRING(json, status->step_source);
        else if (json_key_is(json, "paused"))
            JSON_COPY_STRING(json, status->paused);
        else if (json_key_is(json, "threads") && json_peek(json) == JSON_ARRAY)
            read_threads(json, status);
        else if (json_key_is(json, "capture") && json_peek(json) == JSON_OBJECT)
            report_read_json(json, &status->capture);
        else
            json_skip(json);
    }
    status->has_capture = status->capture.size != 0;
}

int answer_decode(struct text line, struct answer *answer, struct error *error)
{
    memset(answer, 0, sizeof *answer);
    answer->type = ANSWER_TYPES;
    struct capture_progress *progress = &answer->progress;
    struct json json;
    json_open_text(&json, line);
    for (json_enter_object(&json); json_next_key(&json);) {
        if (json_key_is(&json, "type"))
            answer->type = (enum answer_type)json_choice(&json, type_names, ANSWER_TYPES);
        else if (json_key_is(&json, "reason"))
            JSON_COPY_STRING(&json, answer->reason);
        else if (json_key_is(&json, "message"))
            JSON_COPY_STRING(&json, answer->message);
        else if (json_key_is(&json, "status"))
            read_status(&json, &answer->status);
        else if (json_key_is(&json, "finished"))
            progress->is_finished = json_bool(&json);
        else if (json_key_is(&json, "write"))
            progress->awaits_conversion = json_bool(&json);
        else if (json_key_is(&json, "cancelled"))
            progress->is_cancelled = json_bool(&json);
        else if (json_key_is(&json, "held"))
            progress->is_held = json_bool(&json);
        else if (json_key_is(&json, "ready"))
            progress->is_ready = json_bool(&json);
        else if (json_key_is(&json, "step"))
            progress->step = read_within(&json, 1, INT64_MAX / 2 + INT64_MAX / 16);
        else if (json_key_is(&json, "step_seconds"))
            progress->step_ns = read_within(&json, SECOND, INT64_MAX / 2);
        else if (json_key_is(&json, "unix_ns") || json_key_is(&json, "size"))
            answer->number = read_within(&json, 1, 4000000000 * SECOND);
        else if (json_key_is(&json, "journal"))
            JSON_COPY_STRING(&json, progress->journal);
        else if (json_key_is(&json, "report"))
            report_read_json(&json, &progress->report);
        else
            json_skip(&json);
    }
    if (json_close(&json) != 0 || answer->type == ANSWER_TYPES)
        return error_set(error, -EPROTO, "its answer is malformed: %s",
                         json.error ? json.error : "an unknown type");
    if (answer->type == ANSWER_PROGRESS && progress->report.size == 0)
        return error_set(error, -EPROTO, "its answer is malformed: news without a report");
    return 0;
}
