#include "rows.h"

#include "base/json_emit.h"

static void add_integers(struct json_emitter *json, const int64_t *values, size_t count)
{
    for (size_t at = 0; at < count; at++)
        json_emit_integer(json, NULL, values[at]);
}

static struct json_emitter begin_row(struct buffer *out, enum call_kind kind,
                                     const struct text *name, const struct text *shapes,
                                     const struct cost *total, const struct cost *self,
                                     int64_t flops)
{
    struct json_emitter json = json_compact(out, json_add_text);
    json_emit_array(&json, NULL);
    json_emit_array(&json, NULL);
    json_emit_string(&json, NULL, call_kind_name(kind));
    json_emit_text(&json, NULL, *name);
    json_emit_text(&json, NULL, *shapes);
    const int64_t figures[] = {total->time_ns,      total->device_ns,   total->bytes,
                               total->device_bytes, self->time_ns,      self->device_ns,
                               self->bytes,         self->device_bytes, flops};
    add_integers(&json, figures, COUNT_OF(figures));
    json_end_array(&json);
    return json;
}

static void end_row(struct json_emitter *json)
{
    json_end_array(json);
    buffer_add_byte(json->out, '\n');
}

void rows_add_totals(struct buffer *out, const struct summary *summary)
{
    for (size_t at = 0; at < summary->operators.count; at++) {
        const struct operator_total *row = &summary->operators.items[at];
        struct json_emitter json =
            begin_row(out, row->kind, row->name, row->shapes, &row->total, &row->self, row->flops);
        const int64_t rest[] = {row->first_ns, row->calls, row->is_top_level};
        add_integers(&json, rest, COUNT_OF(rest));
        json_emit_text(&json, NULL, *row->stack);
        end_row(&json);
    }
}

static int64_t line_of(const struct call_tree *tree, const struct call *call)
{
    return call ? call - tree->calls.items : -1;
}

void rows_add_calls(struct buffer *out, const struct call_arguments *arguments)
{
    const struct call_tree *tree = &arguments->summary->tree;
    for (size_t at = 0; at < tree->calls.count; at++) {
        const struct call *row = &tree->calls.items[at];
        struct json_emitter json =
            begin_row(out, row->kind, row->name, row->shapes, &row->total, &row->self, row->flops);
        const int64_t rest[] = {row->start_ns,
                                row->is_hidden,
                                line_of(tree, row->parent),
                                line_of(tree, row->frame),
                                row->id,
                                row->pid,
                                row->tid,
                                row->sequence};
        add_integers(&json, rest, COUNT_OF(rest));
        json_emit_text(&json, NULL, *arguments->of_calls.items[at]);
        end_row(&json);
    }
}
