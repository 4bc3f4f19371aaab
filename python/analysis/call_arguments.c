#include "call_arguments.h"

#include <stdlib.h>

#include "base/json_emit.h"

/* These differ from call to call, so with them no two calls would share a text. */
static bool is_identifier(const struct trace_arg *arg)
{
    return arg->type == SIDETRACE_ARG_FLOW_FROM || arg->type == SIDETRACE_ARG_FLOW_TO ||
           text_is(arg->key, SEQUENCE_KEY) || text_is(arg->key, "External id") ||
           text_is(arg->key, "Record function id") || text_is(arg->key, "Ev Idx");
}

/* A JSON value goes as a string inside a list, so that a malformed one spoils no other. */
static void add_argument(struct json_emitter *json, const struct trace_arg *arg)
{
    json_emit_key(json, arg->key);
    if (arg->type == SIDETRACE_ARG_JSON) {
        json_emit_array(json, NULL);
        json_emit_text(json, NULL, arg->text);
        json_end_array(json);
    } else if (arg->type == SIDETRACE_ARG_TEXT) {
        json_emit_text(json, NULL, arg->text);
    } else if (arg->type == SIDETRACE_ARG_DOUBLE) {
        json_emit_double(json, NULL, arg->real);
    } else if (arg->type == SIDETRACE_ARG_INT) {
        json_emit_integer(json, NULL, arg->integer);
    } else if (arg->type == SIDETRACE_ARG_BOOL) {
        json_emit_bool(json, NULL, arg->integer != 0);
    } else {
        json_emit_null(json, NULL);
    }
}

static int add_event(struct event_consumer *sink, const struct trace_event *event)
{
    struct call_arguments *arguments = (struct call_arguments *)sink;
    struct summary *summary = arguments->summary;
    int err = summary->sink.event(&summary->sink, event);
    if (err || summary->tree.calls.count == arguments->of_calls.count)
        return err;
    enum call_kind kind = call_kind_of(event);
    bool has_inputs = kind == CALL_OPERATOR || kind == CALL_ANNOTATION;
    struct buffer *out = &arguments->scratch;
    out->length = 0;
    struct json_emitter json = json_compact(out, json_add_text);
    json_emit_object(&json, NULL);
    for (size_t at = 0; has_inputs && at < event->arg_count; at++)
        if (!is_identifier(&event->args[at]))
            add_argument(&json, &event->args[at]);
    json_end_object(&json);
    const struct text **added = out->failed ? NULL : ARRAY_PUSH(&arguments->of_calls);
    if (!added)
        return -ENOMEM;
    *added = string_table_intern(&summary->strings, (struct text){out->bytes, out->length});
    return *added ? 0 : -ENOMEM;
}

void call_arguments_init(struct call_arguments *arguments, struct summary *summary)
{
    *arguments =
        (struct call_arguments){{.event = add_event, .ignores_flows = true}, .summary = summary};
}

void call_arguments_free(struct call_arguments *arguments)
{
    free((void *)arguments->of_calls.items);
    buffer_free(&arguments->scratch);
}
