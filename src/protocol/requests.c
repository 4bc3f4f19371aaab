#include <inttypes.h>

#include "base/escape.h"
#include "model/report.h"
#include "protocol/protocol.h"
#include "request/fields.h"

static const char *const operation_names[OPERATIONS] = {
    "status", "capture", "news",  "stop",  "cancel", "toggle", "written",
    "commit", "alarm",   "hello", "token", "list",   "clock",  "attach"};

void command_encode(struct buffer *out, const struct command *command)
{
    buffer_printf(out, "{\"protocol\": %d, \"op\": \"%s\"", PROTOCOL_VERSION,
                  operation_names[command->operation]);
    if (command->operation == OP_CAPTURE) {
        buffer_printf(out, ", \"add_rank\": %s, \"detach\": %s, \"hold\": %s",
                      json_bool_text(command->add_rank), json_bool_text(command->detach),
                      json_bool_text(command->hold));
        buffer_printf(out, ", \"clock_offset_ns\": %" PRId64 ", \"clock_error_ns\": %" PRId64,
                      command->clock.offset_ns, command->clock.error_ns);
    }
    if (command->operation == OP_TRIGGER) {
        buffer_add_string(out, ", \"trigger\": ");
        json_add_bytes(out, text_of(command->reason.trigger));
        buffer_add_string(out, ", \"message\": ");
        json_add_bytes(out, text_of(command->reason.message));
    }
    if (command->reason.slow_step != 0)
        buffer_printf(out, ", \"slow_step\": %" PRId64, command->reason.slow_step - 1);
    if (command->reason.until_step != 0)
        buffer_printf(out, ", \"last_step\": %" PRId64, command->reason.until_step - 1);
    if (command->operation == OP_CAPTURE || command->operation == OP_COMMIT ||
        command->operation == OP_TRIGGER) {
        buffer_add_string(out, ", \"request\": ");
        request_add_json(out, &command->request);
    } else if (command->operation == OP_TOKEN) {
        buffer_add_string(out, ", \"token\": ");
        json_add_bytes(out, text_of(command->token.text));
    } else if (command->operation == OP_ATTACH) {
        buffer_printf(out, ", \"pid\": %" PRId64, command->pid);
    } else if (command->operation == OP_TOGGLE) {
        char list[ACTIVITIES_LIST_SIZE];
        activities_format(command->activities, list, sizeof list);
        buffer_printf(out, ", \"on\": %s, \"activities\": \"%s\"", json_bool_text(command->on),
                      list);
    } else if (command->operation == OP_WRITTEN) {
        buffer_add_string(out, ", \"report\": ");
        report_add_json(out, &command->report, json_add_bytes);
    }
    buffer_add_string(out, "}\n");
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
    return step >= 0 && step < INT64_MAX ? step + 1 : 0;
}

static void read_member(struct json *json, struct command *command, struct error *error)
{
    if (json_key_is(json, "request"))
        read_request(json, command, error);
    else if (json_key_is(json, "add_rank"))
        command->add_rank = json_bool(json);
    else if (json_key_is(json, "detach"))
        command->detach = json_bool(json);
    else if (json_key_is(json, "on"))
        command->on = json_bool(json);
    else if (json_key_is(json, "activities"))
        activities_parse(json_string(json), &command->activities, error);
    else if (json_key_is(json, "report"))
        report_read_json(json, &command->report);
    else if (json_key_is(json, "hold"))
        command->hold = json_bool(json);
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
