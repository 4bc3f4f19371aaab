/* Works out self times for spans whose reader does not know them. It holds 32 bytes for each. */
#pragma once

#include "base/buffer.h"
#include "model/trace.h"

struct nested_span {
    int64_t start_ns;
    int64_t end_ns;
    uint64_t row;
    size_t owner; /* the caller's */
};

/* A zeroed one is empty, and `items` is the owner's to free. */
typedef ARRAY(struct nested_span) span_list;

/* 0 or -ENOMEM. */
int span_list_add(span_list *spans, const struct trace_event *span, size_t owner);

#define NO_OWNER SIZE_MAX

/* Gets the owners of the span directly around one, or NO_OWNER, and of that span itself; and how
 * much of the former it covers. */
typedef void span_visitor(void *context, size_t parent, size_t child, int64_t covered_ns);

/* Visits every span, parents first, and leaves the list empty. */
void span_list_nest(span_list *spans, span_visitor *visit, void *context);
