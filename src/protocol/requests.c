#include <inttypes.h>

#include "model/report.h"
#include "protocol/protocol.h"
#include "request/fields.h"

static const char *const operation_names[OPERATIONS] = {
    "status", "capture", "news",  "stop",  "cancel", "toggle", "written", "commit",
    "alarm",  "stacks",  "hello", "token", "list",   "clock",  "attach",  "fetch"};

static void emit_members(struct json_emitter *json, const struct command *command)
{
    char list[ACTIVITIES_LIST_SIZE];
    switch (command->operation) {
    case OP_CAPTURE:
        json_emit_bool(json, "add_rank", command->add_rank);
        if (command->yields)
            json_emit_bool(json, "yields", true);
        json_emit_bool(json, "detach", command->detach);
        json_emit_bool(json, "hold", command->hold);
        if (command->reduce)
            json_emit_bool(json, "reduce", true);
        json_emit_integer(json, "journal_version", command->journal_version);
        json_emit_integer(json, "clock_offset_ns", command->clock.offset_ns);
        json_emit_integer(json, "clock_error_ns", command->clock.error_ns);
        request_emit(json, "request", &command->request);
        break;
    case OP_COMMIT:
        json_emit_bool(json, "out_of_step", command->is_out_of_step);
        request_emit(json, "request", &command->request);
        break;
    case OP_TRIGGER:
        json_emit_string(json, "trigger", command->reason.trigger);
        json_emit_string(json, "message", command->reason.message);
        request_emit(json, "request", &command->request);
        break;
    case OP_STACKS:
        json_emit_bool(json, "workers", !command->skips_workers);
        break;
    case OP_TOKEN:
        json_emit_string(json, "token", command->token.text);
        break;
    case OP_ATTACH:
        json_emit_integer(json, "pid", command->pid);
        break;
    case OP_TOGGLE:
        activities_format(command->activities, list, sizeof list);
        json_emit_bool(json, "on", command->on);
        json_emit_string(json, "activities", list);
        break;
    case OP_WRITTEN:
        report_emit_json(json, "report", &command->report);
        break;
    default:
        break;
    }
}

void command_encode(struct buffer *out, const struct command *command)
{
    struct json_emitter json = json_spaced(out, json_add_bytes);
    json_emit_object(&json, NULL);
    json_emit_integer(&json, "protocol", PROTOCOL_VERSION);
    json_emit_string(&json, "op", operation_names[command->operation]);
    emit_members(&json, command);
    if (command->reason.slow_step != 0)
        json_emit_integer(&json, "slow_step", command->reason.slow_step - 1);
    if (command->reason.until_step != 0)
        json_emit_integer(&json, "last_step", command->reason.until_step - 1);
    if (command->reason.named_step != 0)
        json_emit_integer(&json, "named_step", command->reason.named_step - 1);
    if (command->reason.named_unix_ns != 0)
        json_emit_integer(&json, "named_unix_ns", command->reason.named_unix_ns);
    if (command->reason.is_by_index)
        json_emit_bool(&json, "by_index", true);
    json_end_object(&json);
    buffer_add_byte(out, '\n');
}

static void read_request(struct json *json, struct command *command, struct error *error)
{
    for (json_enter_object(json); json_next_key(json);) {
        char field[72];
        char other_value[512];
        copy_text(field, sizeof field, json_key(json));
        /* Cut at a NUL, a key could pass for "output", whose value must outlive this function. */
        if (memchr(json_key(json).bytes, '\0', json_key(json).length))
            json_fail(json, "a field's name holds a NUL");
        bool is_output = json_key_is(json, "output");
        char *value = is_output ? command->output : other_value;
        struct text text = json_string(json);
        copy_text(value, is_output ? sizeof command->output : sizeof other_value, text);
        if (error->code != 0 || json->error)
            continue;
        if (strlen(value) != text.length)
            error_set(error, -EINVAL, "%s: the value is too long, or holds a NUL", field);
        else
            request_set(&command->request, field, value, error);
    }
}

static void read_token(struct json *json, struct token *token)
{
    struct text text = json_string(json);
    *token = (struct token){0};
    if (text.length < sizeof token->text && !memchr(text.bytes, '\0', text.length))
        memcpy(token->text, text.bytes, text.length);
}

static int64_t read_step_plus_one(struct json *json)
{
    int64_t step = json_integer(json);
    return step >= 0 && step < MAX_STEP ? step + 1 : 0;
}

static void read_member(struct json *json, struct command *command, struct error *error)
{
    if (json_key_is(json, "request"))
        read_request(json, command, error);
    else if (json_key_is(json, "add_rank"))
        command->add_rank = json_bool(json);
    else if (json_key_is(json, "yields"))
        command->yields = json_bool(json);
    else if (json_key_is(json, "detach"))
        command->detach = json_bool(json);
    else if (json_key_is(json, "workers"))
        command->skips_workers = !json_bool(json);
    else if (json_key_is(json, "on"))
        command->on = json_bool(json);
    else if (json_key_is(json, "activities"))
        activities_parse(json_string(json), &command->activities, error);
    else if (json_key_is(json, "report"))
        report_read_json(json, &command->report);
    else if (json_key_is(json, "hold"))
        command->hold = json_bool(json);
    else if (json_key_is(json, "reduce"))
        command->reduce = json_bool(json);
    else if (json_key_is(json, "clock_offset_ns"))
        command->clock.offset_ns = json_clock_ns(json);
    else if (json_key_is(json, "clock_error_ns"))
        command->clock.error_ns = json_clock_ns(json);
    else if (json_key_is(json, "trigger"))
        JSON_COPY_STRING(json, command->reason.trigger);
    else if (json_key_is(json, "message"))
        JSON_COPY_STRING(json, command->reason.message);
    else if (json_key_is(json, "slow_step"))
        command->reason.slow_step = read_step_plus_one(json);
    else if (json_key_is(json, "last_step"))
        command->reason.until_step = read_step_plus_one(json);
    else if (json_key_is(json, "named_step"))
        command->reason.named_step = read_step_plus_one(json);
    else if (json_key_is(json, "named_unix_ns"))
        command->reason.named_unix_ns = json_clock_ns(json);
    else if (json_key_is(json, "journal_version"))
        command->journal_version = json_integer(json);
    else if (json_key_is(json, "by_index"))
        command->reason.is_by_index = json_bool(json);
    else if (json_key_is(json, "out_of_step"))
        command->is_out_of_step = json_bool(json);
    else if (json_key_is(json, "token"))
        read_token(json, &command->token);
    else if (json_key_is(json, "pid"))
        command->pid = json_integer(json);
    else
        json_skip(json);
}

static const char *missing_key(const struct command *command, bool has_on)
{
    if (command->operation == OP_TOGGLE)
        return !has_on ? "on" : command->activities == 0 ? "activities" : NULL;
    if (command->operation == OP_TRIGGER && !command->reason.trigger[0])
        return "trigger";
    return command->operation == OP_WRITTEN && command->report.size == 0 ? "report" : NULL;
}

int command_decode(struct text line, struct command *command, struct error *error)
{
    memset(command, 0, sizeof *command);
    sidetrace_request_init(&command->request);
    command->operation = OPERATIONS;
    int64_t protocol = 0;
    bool has_on = false;
    struct json json;
    json_open_text(&json, line);
    for (json_enter_object(&json); json_next_key(&json);) {
        has_on |= json_key_is(&json, "on");
        if (json_key_is(&json, "protocol"))
            protocol = json_integer(&json);
        else if (json_key_is(&json, "op"))
            command->operation = (enum operation)json_choice(&json, operation_names, OPERATIONS);
        else
            read_member(&json, command, error);
    }
    if (json_close(&json) != 0)
        return error_set(error, -EPROTO, "the message is malformed: %s", json.error);
    if (protocol != PROTOCOL_VERSION)
        return error_set(error, -EPROTO,
                         "the client speaks protocol %" PRId64
                         ", and the job's sidetrace " SIDETRACE_VERSION " speaks %d",
                         protocol, PROTOCOL_VERSION);
    if (command->operation == OPERATIONS)
        return error_set(error, -EPROTO,
                         "the job's sidetrace " SIDETRACE_VERSION " does not know that operation");
    const char *missing = missing_key(command, has_on);
    if (missing && error->code == 0)
        return error_set(error, -EPROTO, "the message is malformed: it has no '%s'", missing);
    return error->code;
}
