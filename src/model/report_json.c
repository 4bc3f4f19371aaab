#include "base/json_emit.h"
#include "model/report.h"

static const char *const stage_names[] = {"pending", "warmup", "collect", "write", "done"};
static const char *const outcome_names[] = {"running",   "complete", "partial", "truncated",
                                            "cancelled", "rejected", "failed"};
static const char *const status_names[] = {"none", "running", "ok", "error", "unavailable"};

#define LATEST_CLOCK_NS (INT64_C(4000000000) * SECOND)

#define NAME_IN(names, value) ((size_t)(value) < COUNT_OF(names) ? (names)[value] : "unknown")

const char *sidetrace_stage_name(enum sidetrace_stage stage)
{
    return NAME_IN(stage_names, stage);
}

const char *sidetrace_outcome_name(enum sidetrace_outcome outcome)
{
    return NAME_IN(outcome_names, outcome);
}

const char *status_name(enum sidetrace_status status)
{
    return NAME_IN(status_names, status);
}

static void emit_status(struct json_emitter *json, enum sidetrace_status status)
{
    json_emit_string_or_null(json, "status",
                             status == SIDETRACE_STATUS_RUNNING ? NULL : status_name(status));
}

static void emit_stages(struct json_emitter *json, const struct sidetrace_report *report)
{
    json_emit_array(json, "stages");
    for (size_t stage = 0; stage < COUNT_OF(report->stages); stage++) {
        if (report->stages[stage].status == SIDETRACE_STATUS_NONE)
            continue;
        json_emit_object(json, NULL);
        json_emit_string(json, "name", stage_names[stage]);
        emit_status(json, report->stages[stage].status);
        json_emit_fixed(json, "seconds", report->stages[stage].duration_ns / MICROSECOND, 6);
        json_end_object(json);
    }
    json_end_array(json);
}

static void emit_sources(struct json_emitter *json, const struct sidetrace_report *report)
{
    json_emit_object(json, "sources");
    for (size_t at = 0; at < MIN(report->source_count, COUNT_OF(report->sources)); at++) {
        const struct sidetrace_source_report *source = &report->sources[at];
        json_emit_key(json, text_of(source->name));
        json_emit_object(json, NULL);
        emit_status(json, source->status);
        json_emit_string_or_null(json, "reason", source->reason);
        json_emit_string_or_null(json, "message", source->message);
        json_end_object(json);
    }
    json_end_object(json);
}

static void emit_clock(struct json_emitter *json, const struct sidetrace_report *report)
{
    if (report->clock_error_ns > 0) {
        json_emit_integer(json, "clock_offset_ns", report->clock_offset_ns);
        json_emit_integer(json, "clock_error_ns", report->clock_error_ns);
    } else {
        json_emit_null(json, "clock_offset_ns");
        json_emit_null(json, "clock_error_ns");
    }
}

static void emit_flight(struct json_emitter *json, const struct sidetrace_report *report)
{
    if (!report->trigger[0]) {
        json_emit_null(json, "flight");
        return;
    }
    json_emit_object(json, "flight");
    json_emit_string(json, "trigger", report->trigger);
    json_emit_string_or_null(json, "message", report->trigger_message);
    json_emit_fixed(json, "reach_seconds", report->reach_ns / MICROSECOND, 6);
    json_end_object(json);
}

void report_emit_json(struct json_emitter *json, const char *key,
                      const struct sidetrace_report *report)
{
    bool is_running = report->outcome == SIDETRACE_OUTCOME_RUNNING;
    json_emit_object(json, key);
    json_emit_string_or_null(json, "id", report->id);
    json_emit_string_or_null(json, "host", report->host);
    json_emit_count_or_null(json, "pid", report->pid);
    json_emit_count_or_null(json, "rank", report->rank);
    json_emit_string_or_null(json, "outcome",
                             is_running ? NULL : sidetrace_outcome_name(report->outcome));
    json_emit_string(json, "stage", sidetrace_stage_name(report->stage));
    json_emit_string_or_null(json, "reason", report->reason);
    json_emit_string_or_null(json, "message", report->message);
    json_emit_string_or_null(json, "output", report->output);
    json_emit_count_or_null(json, "first_step", report->first_step);
    json_emit_count_or_null(json, "last_step", report->last_step);
    json_emit_string_or_null(json, "step_source", report->step_source);
    json_emit_count_or_null(json, "events", report->events);
    json_emit_count_or_null(json, "dropped", report->dropped);
    emit_clock(json, report);
    emit_flight(json, report);
    emit_stages(json, report);
    emit_sources(json, report);
    json_end_object(json);
}

void report_add_json(struct buffer *out, const struct sidetrace_report *report,
                     json_escaper *escape)
{
    struct json_emitter json = json_spaced(out, escape);
    report_emit_json(&json, NULL, report);
}

char *sidetrace_report_json(const struct sidetrace_report *report)
{
    KEEP_ERRNO();
    if (!report)
        return NULL;
    struct sidetrace_report whole;
    copy_sized(&whole, sizeof whole, report, report->size);
    struct buffer out = {0};
    report_add_json(&out, &whole, json_add_bytes);
    if (!buffer_string(&out))
        buffer_free(&out);
    return out.bytes;
}

/* Null stands for `running`. So does, in a trace, a name that a later release added. */
static unsigned read_choice(struct json *json, const char *const *names, unsigned count,
                            unsigned running)
{
    bool is_null = json_peek(json) == JSON_NULL;
    unsigned choice = json_choice(json, names, count);
    if (choice == count && !is_null && !json->is_lenient)
        json_fail(json, "a report has an unknown stage, status or outcome");
    return choice < count ? choice : running;
}

#define READ_CHOICE(json, names, running) read_choice(json, names, COUNT_OF(names), running)

static void read_stage(struct json *json, struct sidetrace_report *report)
{
    unsigned stage = SIDETRACE_STAGE_DONE;
    struct sidetrace_stage_report read = {0};
    for (json_enter_object(json); json_next_key(json);) {
        if (json_key_is(json, "name"))
            stage = READ_CHOICE(json, stage_names, SIDETRACE_STAGE_DONE);
        else if (json_key_is(json, "status"))
            read.status = READ_CHOICE(json, status_names, SIDETRACE_STATUS_RUNNING);
        else if (json_key_is(json, "seconds"))
            read.duration_ns = json_scaled(json, SECOND);
        else
            json_skip(json);
    }
    if (stage < COUNT_OF(report->stages))
        report->stages[stage] = read;
}

static void read_source(struct json *json, struct sidetrace_report *report)
{
    struct sidetrace_source_report source = {0};
    copy_text(source.name, sizeof source.name, json_key(json));
    for (json_enter_object(json); json_next_key(json);) {
        if (json_key_is(json, "status"))
            source.status = READ_CHOICE(json, status_names, SIDETRACE_STATUS_RUNNING);
        else if (json_key_is(json, "reason"))
            JSON_COPY_STRING(json, source.reason);
        else if (json_key_is(json, "message"))
            JSON_COPY_STRING(json, source.message);
        else
            json_skip(json);
    }
    if (report->source_count < COUNT_OF(report->sources))
        report->sources[report->source_count++] = source;
}

static void read_flight(struct json *json, struct sidetrace_report *report)
{
    for (json_enter_object(json); json_next_key(json);) {
        if (json_key_is(json, "trigger"))
            JSON_COPY_STRING(json, report->trigger);
        else if (json_key_is(json, "message"))
            JSON_COPY_STRING(json, report->trigger_message);
        else if (json_key_is(json, "reach_seconds"))
            report->reach_ns = json_scaled(json, SECOND);
        else
            json_skip(json);
    }
}

int64_t json_clock_ns(struct json *json)
{
    bool is_null = json_peek(json) == JSON_NULL;
    int64_t time_ns = json_integer(json);
    if (time_ns > LATEST_CLOCK_NS || time_ns < -LATEST_CLOCK_NS)
        json_fail(json, "a time is out of range");
    return is_null || json->error ? 0 : time_ns;
}

void report_read_json(struct json *json, struct sidetrace_report *report)
{
    report_init(report);
    memset(report->stages, 0, sizeof report->stages); /* only those that are listed were entered */
    for (json_enter_object(json); json_next_key(json);) {
        if (json_key_is(json, "id"))
            JSON_COPY_STRING(json, report->id);
        else if (json_key_is(json, "host"))
            JSON_COPY_STRING(json, report->host);
        else if (json_key_is(json, "pid"))
            report->pid = json_integer(json);
        else if (json_key_is(json, "rank"))
            report->rank = json_integer(json);
        else if (json_key_is(json, "outcome"))
            report->outcome = READ_CHOICE(json, outcome_names, SIDETRACE_OUTCOME_RUNNING);
        else if (json_key_is(json, "stage"))
            report->stage = READ_CHOICE(json, stage_names, SIDETRACE_STAGE_PENDING);
        else if (json_key_is(json, "reason"))
            JSON_COPY_STRING(json, report->reason);
        else if (json_key_is(json, "message"))
            JSON_COPY_STRING(json, report->message);
        else if (json_key_is(json, "output"))
            JSON_COPY_STRING(json, report->output);
        else if (json_key_is(json, "first_step"))
            report->first_step = json_integer(json);
        else if (json_key_is(json, "last_step"))
            report->last_step = json_integer(json);
        else if (json_key_is(json, "step_source"))
            JSON_COPY_STRING(json, report->step_source);
        else if (json_key_is(json, "events"))
            report->events = json_integer(json);
        else if (json_key_is(json, "dropped"))
            report->dropped = json_integer(json);
        else if (json_key_is(json, "clock_offset_ns"))
            report->clock_offset_ns = json_clock_ns(json);
        else if (json_key_is(json, "clock_error_ns"))
            report->clock_error_ns = json_clock_ns(json);
        else if (json_key_is(json, "flight") && json_peek(json) == JSON_OBJECT)
            read_flight(json, report);
        else if (json_key_is(json, "stages"))
            for (json_enter_array(json); json_next_item(json);)
                read_stage(json, report);
        else if (json_key_is(json, "sources"))
            for (json_enter_object(json); json_next_key(json);)
                read_source(json, report);
        else
            json_skip(json);
    }
}

bool report_decode(struct text text, struct sidetrace_report *report)
{
    struct json json;
    json_open_text(&json, text);
    report_read_json(&json, report);
    return json_close(&json) == 0;
}
