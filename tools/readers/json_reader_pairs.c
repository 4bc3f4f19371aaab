#include "readers/json_reader_pairs.h"

#include <stdlib.h>

#include "readers/json_reader_entry.h"

int json_pairs_begin(struct json_pairs *pairs, const struct trace_event *begin)
{
    if (pairs->first_free == 0) {
        if (!ARRAY_PUSH(&pairs->spans))
            return -ENOMEM;
        pairs->first_free = pairs->spans.count;
    }
    size_t place = pairs->first_free;
    struct unpaired_begin *span = &pairs->spans.items[place - 1];
    pairs->first_free = span->below;
    span->below = map_get(&pairs->innermost, json_row_key(begin));
    span->is_open = true;
    span->children_end_ns = begin->start_ns;
    span->event = *begin;
    span->label.length = 0;
    buffer_add(&span->label, begin->category.bytes, begin->category.length);
    buffer_add(&span->label, begin->name.bytes, begin->name.length);
    arg_list_clear(&span->args);
    return !span->label.failed && arg_list_copy(&span->args, begin->args, begin->arg_count) &&
                   map_put(&pairs->innermost, json_row_key(begin), place)
               ? 0
               : -ENOMEM;
}

static int send_span(struct unpaired_begin *span, int64_t end_ns, struct event_consumer *consumer)
{
    struct trace_event *event = &span->event;
    span->is_open = false;
    event->kind = EVENT_SPAN;
    event->category.bytes = buffer_text(&span->label).bytes;
    event->name.bytes = event->category.bytes + event->category.length;
    event->duration_ns = MIN(MAX(end_ns - event->start_ns, 0), LARGEST_TIME_NS);
    arg_list_lend(&span->args, event);
    return consumer->event(consumer, event);
}

int json_pairs_end(struct json_pairs *pairs, const struct trace_event *end,
                   struct event_consumer *consumer)
{
    size_t place = map_get(&pairs->innermost, json_row_key(end));
    struct unpaired_begin *span = place > 0 ? &pairs->spans.items[place - 1] : NULL;
    if (!span || end->start_ns < span->event.start_ns) {
        pairs->unmatched_ends++;
        return 0;
    }
    pairs->disordered += end->start_ns < span->children_end_ns;
    struct unpaired_begin *around = span->below > 0 ? &pairs->spans.items[span->below - 1] : NULL;
    if (around)
        around->children_end_ns = MAX(around->children_end_ns, end->start_ns);
    if (!around)
        map_remove(&pairs->innermost, json_row_key(end));
    else if (!map_put(&pairs->innermost, json_row_key(end), span->below))
        return -ENOMEM;
    span->below = pairs->first_free;
    pairs->first_free = place;
    if (end->id != 0)
        span->event.id = end->id;
    span->event.is_unfinished |= end->is_unfinished;
    return arg_list_copy(&span->args, end->args, end->arg_count)
               ? send_span(span, end->start_ns, consumer)
               : -ENOMEM;
}

int json_pairs_finish(struct json_pairs *pairs, int64_t end_ns, struct event_consumer *consumer)
{
    int err = 0;
    for (size_t at = 0; at < pairs->spans.count && err == 0; at++) {
        struct unpaired_begin *span = &pairs->spans.items[at];
        if (!span->is_open)
            continue;
        pairs->unended++;
        span->event.is_unfinished = true;
        err = send_span(span, end_ns, consumer);
    }
    return err;
}

void json_pairs_free(struct json_pairs *pairs)
{
    for (size_t at = 0; at < pairs->spans.count; at++) {
        buffer_free(&pairs->spans.items[at].label);
        arg_list_free(&pairs->spans.items[at].args);
    }
    free(pairs->spans.items);
    map_free(&pairs->innermost);
}
