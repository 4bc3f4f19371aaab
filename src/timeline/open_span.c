#include "timeline/open_span.h"

#include <stdlib.h>

#include "model/activities.h"

static struct text copy_to(char **room, struct text text)
{
    struct text copy = {memcpy(*room, text.bytes, text.length), text.length};
    *room += text.length;
    return copy;
}

static bool lies_in_block(const struct journal_record *record, size_t arg)
{
    return arg_is_text(record->args[arg].type) && !record->texts_last[arg];
}

bool span_keep_texts(struct open_span *span, const struct journal_record *begin)
{
    size_t size =
        begin->arg_count * sizeof *span->args + (begin->name_lasts ? 0 : begin->name.length + 1);
    for (size_t at = 0; at < begin->arg_count; at++)
        size += lies_in_block(begin, at) ? begin->args[at].text.length : 0;
    if (size == 0)
        return true;
    span->args = malloc(size);
    if (!span->args)
        return false;
    char *room = (char *)(span->args + begin->arg_count);
    if (!begin->name_lasts)
        span->name = copy_to(&room, begin->name);
    for (; span->arg_count < begin->arg_count; span->arg_count++) {
        struct trace_arg *arg = &span->args[span->arg_count];
        *arg = begin->args[span->arg_count];
        if (lies_in_block(begin, span->arg_count))
            arg->text = copy_to(&room, arg->text);
    }
    return true;
}

static struct text category_of(unsigned activity)
{
    if (activity == ACTIVITY_GC)
        return TEXT("gc");
    if (UINT64_C(1) << activity == SIDETRACE_CPU_OP) /* nearly all are */
        return TEXT("cpu_op");
    return activity == ACTIVITY_PAUSE ? TEXT("paused") : text_of(activity_name(activity));
}

static bool is_interpreters(const struct open_span *span)
{
    return span_is_call(span) || span->activity == ACTIVITY_GC;
}

int64_t span_self_time(const struct open_span *span, int64_t duration_ns)
{
    return duration_ns - span->children_ns + (is_interpreters(span) ? 0 : span->interpreter_ns);
}

void span_settle(struct open_span *span, int64_t duration_ns)
{
    span->interpreter_ns =
        is_interpreters(span) ? span->interpreter_ns + span_self_time(span, duration_ns) : 0;
    span->children_ns = duration_ns;
}

struct trace_event span_event(const struct open_span *span, int64_t end_ns, bool is_unfinished)
{
    int64_t duration_ns = MAX(end_ns - span->start_ns, 0);
    return (struct trace_event){
        .kind = EVENT_SPAN,
        .category = category_of(span->activity),
        .name = span->name,
        .start_ns = span->start_ns,
        .duration_ns = duration_ns,
        .self_ns = span_self_time(span, duration_ns),
        .id = span->id,
        .is_unfinished = is_unfinished,
        .args = span->args,
        .arg_count = span->arg_count,
    };
}
