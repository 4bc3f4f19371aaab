#include "analysis/self_time.h"

#include <stdlib.h>

int span_list_add(span_list *spans, const struct trace_event *span, size_t owner)
{
    struct nested_span *added = ARRAY_PUSH(spans);
    if (!added)
        return -ENOMEM;
    uint64_t row = (uint64_t)span->pid * UINT64_C(0x9e3779b97f4a7c15) + (uint64_t)span->tid;
    *added = (struct nested_span){span->start_ns, span->start_ns + span->duration_ns, row, owner};
    return 0;
}

static int parents_first(const void *left, const void *right)
{
    const struct nested_span *one = left;
    const struct nested_span *other = right;
    if (one->row != other->row)
        return one->row < other->row ? -1 : 1;
    if (one->start_ns != other->start_ns)
        return one->start_ns < other->start_ns ? -1 : 1;
    return (one->end_ns < other->end_ns) - (one->end_ns > other->end_ns);
}

void span_list_nest(span_list *spans, span_visitor *visit, void *context)
{
    if (spans->count == 0)
        return;
    qsort(spans->items, spans->count, sizeof *spans->items, parents_first);
    /* The spans that are done with make room for the stack of those that are open. */
    struct nested_span *stack = spans->items;
    size_t depth = 0;
    for (size_t at = 0; at < spans->count; at++) {
        struct nested_span span = spans->items[at];
        while (depth > 0 &&
               (stack[depth - 1].row != span.row || stack[depth - 1].end_ns <= span.start_ns))
            depth--;
        if (depth > 0)
            span.end_ns = MIN(span.end_ns, stack[depth - 1].end_ns);
        visit(context, depth > 0 ? stack[depth - 1].owner : NO_OWNER, span.owner,
              span.end_ns - span.start_ns);
        stack[depth++] = span;
    }
    spans->count = 0;
}
