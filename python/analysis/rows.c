#include "rows.h"

#include "base/escape.h"

static void add_integers(struct buffer *out, const int64_t *values, size_t count)
{
    for (size_t at = 0; at < count; at++) {
        buffer_add_byte(out, ',');
        buffer_add_integer(out, values[at]);
    }
}

static void begin_row(struct buffer *out, enum call_kind kind, const struct text *name,
                      const struct text *shapes, const struct cost *total, const struct cost *self,
                      int64_t flops)
{
    buffer_printf(out, "[[\"%s\",", call_kind_name(kind));
    json_add_text(out, *name);
    buffer_add_byte(out, ',');
    json_add_text(out, *shapes);
    const int64_t figures[] = {total->time_ns,      total->device_ns,   total->bytes,
                               total->device_bytes, self->time_ns,      self->device_ns,
                               self->bytes,         self->device_bytes, flops};
    add_integers(out, figures, COUNT_OF(figures));
    buffer_add_byte(out, ']');
}

void rows_add_totals(struct buffer *out, const struct summary *summary)
{
    for (size_t at = 0; at < summary->operators.count; at++) {
        const struct operator_total *row = &summary->operators.items[at];
        begin_row(out, row->kind, row->name, row->shapes, &row->total, &row->self, row->flops);
        const int64_t rest[] = {row->first_ns, row->calls, row->is_top_level};
        add_integers(out, rest, COUNT_OF(rest));
        buffer_add_byte(out, ',');
        json_add_text(out, *row->stack);
        buffer_add_string(out, "]\n");
    }
}

static int64_t line_of(const struct call_tree *tree, const struct call *call)
{
    return call ? call - tree->calls.items : -1;
}

void rows_add_calls(struct buffer *out, const struct call_tree *tree)
{
    for (size_t at = 0; at < tree->calls.count; at++) {
        const struct call *row = &tree->calls.items[at];
        begin_row(out, row->kind, row->name, row->shapes, &row->total, &row->self, row->flops);
        const int64_t rest[] = {row->start_ns,
                                row->is_hidden,
                                line_of(tree, row->parent),
                                line_of(tree, row->frame),
                                row->id,
                                row->pid,
                                row->tid,
                                row->sequence};
        add_integers(out, rest, COUNT_OF(rest));
        buffer_add_string(out, "]\n");
    }
}
