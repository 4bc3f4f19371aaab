/* A span whose end has not been read yet, and its self time. */
#pragma once

#include "timeline/span_state.h"

/* Bounds memory where spans are never ended. Past it, open spans are sent as unfinished. */
enum { MAX_OPEN = 1 << 16 };

struct open_span {
    struct thread_row *thread; /* NULL in a hole */
    uint64_t index;
    int64_t id;
    int64_t start_ns;
    int64_t children_ns;
    int64_t interpreter_ns; /* the part of that which calls and collections spent themselves */
    struct text name;
    struct span_origin origin; /* of what begins inside it */
    unsigned activity;
    bool is_on_calls_row;
    size_t task_row; /* from tasks_begin */
    unsigned arg_count;
    struct trace_arg *args; /* owned, with the strings that lay in the block after them */
};

static inline bool span_is_call(const struct open_span *span)
{
    return UINT64_C(1) << span->activity == SIDETRACE_PYTHON_FUNCTION;
}

/* Copies what would go away with the record's block. False without memory. */
bool span_keep_texts(struct open_span *span, const struct journal_record *begin);
/* An operator's or annotation's does not depend on whether the interpreter was recorded. */
int64_t span_self_time(const struct open_span *span, int64_t duration_ns);
/* Turns an ended span's sums into what its parent gains from it. */
void span_settle(struct open_span *span, int64_t duration_ns);
struct trace_event span_event(const struct open_span *span, int64_t end_ns, bool is_unfinished);
