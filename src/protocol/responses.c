#include "model/report.h"
#include "protocol/protocol.h"

static const char *const type_names[ANSWER_TYPES] = {"ok",   "error",   "status", "news",   "clock",
                                                     "file", "process", "thread", "summary"};
static const char *const origin_names[] = {"none", "environment", "program"};
static const char *const role_names[] = {"rank", "worker", "bystander"};

const char *role_name(enum process_role role)
{
    return role_names[role];
}

const char *job_status_stage(const struct job_status *status)
{
    bool is_running = status->has_capture && status->capture.outcome == SIDETRACE_OUTCOME_RUNNING;
    return is_running ? sidetrace_stage_name(status->capture.stage) : "idle";
}

static void emit_threads(struct json_emitter *json, const struct thread_places *threads)
{
    json_emit_array(json, "threads");
    for (size_t at = 0; at < threads->count; at++) {
        const struct thread_place *place = &threads->items[at];
        json_emit_object(json, NULL);
        json_emit_integer(json, "tid", place->tid);
        json_emit_string_or_null(json, "name", place->name);
        json_emit_string_or_null(json, "inside", place->inside);
        json_emit_fixed(json, "seconds", place->for_ns, 9);
        json_emit_string_or_null(json, "last_ended", place->after);
        json_emit_bool(json, "stale", place->is_stale);
        json_end_object(json);
    }
    json_end_array(json);
}

static void emit_position(struct json_emitter *json, struct step_position position)
{
    json_emit_integer(json, "step_index", position.index);
    json_emit_bool(json, "steps_consecutive", position.is_consecutive);
}

void job_status_emit_members(struct json_emitter *json, const struct job_status *status)
{
    json_emit_integer(json, "pid", status->process.pid);
    json_emit_string_or_null(json, "host", status->process.host);
    json_emit_integer(json, "rank", status->process.rank);
    json_emit_integer(json, "world_size", status->process.facts.world_size);
    json_emit_integer(json, "first_local_rank", status->process.first_local_rank);
    json_emit_integer(json, "local_world_size", status->process.local_world_size);
    json_emit_string(json, "rank_from", origin_names[status->process.rank_origin]);
    json_emit_string_or_null(json, "role", status->has_role ? role_names[status->role] : NULL);
    json_emit_string_or_null(json, "job", status->job);
    json_emit_string_or_null(json, "command", status->command);
    json_emit_count_or_null(json, "step", status->step);
    emit_position(json, status->position);
    if (status->step_ns > 0)
        json_emit_fixed(json, "step_seconds", status->step_ns, 9);
    else
        json_emit_null(json, "step_seconds");
    vitals_emit_members(json, &status->vitals);
    json_emit_string_or_null(json, "step_source", status->step_source);
    json_emit_string(json, "stage", job_status_stage(status));
    json_emit_string_or_null(json, "paused", status->paused);
    if (status->has_flight)
        emit_threads(json, &status->threads);
    else
        json_emit_null(json, "threads");
    if (status->has_capture)
        report_emit_json(json, "capture", &status->capture);
    else
        json_emit_null(json, "capture");
}

void job_status_emit(struct json_emitter *json, const char *key, const struct job_status *status)
{
    json_emit_object(json, key);
    job_status_emit_members(json, status);
    json_end_object(json);
}

static void emit_progress(struct json_emitter *json, const struct capture_progress *progress)
{
    json_emit_bool(json, "finished", progress->is_finished);
    json_emit_bool(json, "write", progress->awaits_conversion);
    json_emit_bool(json, "cancelled", progress->is_cancelled);
    json_emit_bool(json, "held", progress->is_held);
    json_emit_bool(json, "ready", progress->is_ready);
    json_emit_integer(json, "step", progress->step.number);
    emit_position(json, progress->step);
    json_emit_fixed(json, "step_seconds", progress->step_ns, 9);
    json_emit_string_or_null(json, "journal", progress->journal);
    report_emit_json(json, "report", &progress->report);
}

void answer_encode(struct buffer *out, const struct answer *answer)
{
    if (answer_is_of_stacks(answer)) { /* a node's port passes it on as it is */
        buffer_add(out, answer->line.bytes, answer->line.length);
        buffer_add_byte(out, '\n');
        return;
    }
    struct json_emitter json = json_spaced(out, json_add_bytes);
    json_emit_object(&json, NULL);
    json_emit_string(&json, "type", type_names[answer->type]);
    if (answer->type == ANSWER_ERROR) {
        json_emit_string_or_null(&json, "reason", answer->reason);
        json_emit_string_or_null(&json, "message", answer->message);
    } else if (answer->type == ANSWER_STATUS) {
        json_emit_string_or_null(&json, "message", answer->message);
        job_status_emit(&json, "status", &answer->status);
    } else if (answer->type == ANSWER_PROGRESS) {
        emit_progress(&json, &answer->progress);
    } else if (answer->type == ANSWER_SUMMARY) {
        report_emit_json(&json, "report", &answer->progress.report);
        rank_summary_emit(&json, "summary", &answer->summary);
    } else if (answer->type != ANSWER_OK) {
        json_emit_integer(&json, answer->type == ANSWER_CLOCK ? "unix_ns" : "size", answer->number);
    }
    json_end_object(&json);
    buffer_add_byte(out, '\n');
}

/* So that sums of what another host says cannot overflow. */
static int64_t read_within(struct json *json, int64_t scale, int64_t most)
{
    int64_t value = json_scaled(json, scale);
    if (value < 0 || value > most)
        json_fail(json, "a number is out of range");
    return json->error ? 0 : value;
}

/* Before a message is read. */
#define NO_POSITION ((struct step_position){.index = SIDETRACE_UNSET})

static void read_position_or_skip(struct json *json, struct step_position *position)
{
    if (json_key_is(json, "step_index"))
        position->index = read_within(json, 1, MAX_STEP);
    else if (json_key_is(json, "steps_consecutive"))
        position->is_consecutive = json_bool(json);
    else
        json_skip(json);
}

/* A job of 0.1.0 has only numbers. */
static void complete_position(struct step_position *position)
{
    if (position->index == SIDETRACE_UNSET)
        *position = (struct step_position){position->number, position->number, true};
}

static void read_role(struct json *json, struct job_status *status)
{
    size_t role = json_choice(json, role_names, COUNT_OF(role_names));
    status->has_role = role < COUNT_OF(role_names);
    status->role = (enum process_role)(role % COUNT_OF(role_names));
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
    status->position = NO_POSITION;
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
        else if (json_key_is(json, "role") && json_peek(json) == JSON_STRING)
            read_role(json, status);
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
        else if (!vitals_read_member(json, &status->vitals))
            read_position_or_skip(json, &status->position);
    }
    status->position.number = MIN(MAX(status->step, 0), MAX_STEP);
    complete_position(&status->position);
    status->has_capture = status->capture.size != 0;
}

int answer_decode(struct text line, struct answer *answer, struct error *error)
{
    memset(answer, 0, sizeof *answer);
    answer->type = ANSWER_TYPES;
    answer->line = line;
    struct capture_progress *progress = &answer->progress;
    progress->step = NO_POSITION;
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
            progress->step.number = read_within(&json, 1, MAX_STEP);
        else if (json_key_is(&json, "step_seconds"))
            progress->step_ns = read_within(&json, SECOND, INT64_MAX / 2);
        else if (json_key_is(&json, "unix_ns") || json_key_is(&json, "size"))
            answer->number = read_within(&json, 1, 4000000000 * SECOND);
        else if (json_key_is(&json, "journal"))
            JSON_COPY_STRING(&json, progress->journal);
        else if (json_key_is(&json, "report"))
            report_read_json(&json, &progress->report);
        else if (json_key_is(&json, "summary"))
            rank_summary_read(&json, &answer->summary);
        else
            read_position_or_skip(&json, &progress->step);
    }
    complete_position(&progress->step);
    if (json_close(&json) != 0 || answer->type == ANSWER_TYPES)
        return error_set(error, -EPROTO, "its answer is malformed: %s",
                         json.error ? json.error : "an unknown type");
    if (answer->type == ANSWER_PROGRESS && progress->report.size == 0)
        return error_set(error, -EPROTO, "its answer is malformed: progress without a report");
    if (answer->type == ANSWER_SUMMARY && !outcome_has_trace(progress->report.outcome))
        return error_set(error, -EPROTO, "its answer is malformed: a summary of no trace");
    return 0;
}
