#include "ring/open_spans.h"

static void remove_at(struct open_spans *spans, size_t at)
{
    if (at < --spans->count)
        memmove(&spans->entries[at], &spans->entries[at + 1],
                (spans->count - at) * sizeof *spans->entries);
}

static bool remove_index(struct open_spans *spans, uint64_t index)
{
    for (size_t at = spans->count; at-- > 0;) {
        if (spans->entries[at].index != index)
            continue;
        spans->last_ended = spans->entries[at].name;
        remove_at(spans, at);
        return true;
    }
    return false;
}

/* A span is forgotten rather than shown as open when it may not be. */
static void push(struct open_spans *spans, struct open_entry entry)
{
    if (spans->count == MAX_OPEN_SPANS) {
        const struct open_entry *middle = &spans->entries[MAX_OPEN_SPANS / 2];
        spans->doubted = MAX(spans->doubted, middle->is_end ? middle->index + 1 : 0);
        remove_at(spans, MAX_OPEN_SPANS / 2); /* the outermost and the innermost say most */
    }
    spans->entries[spans->count++] = entry;
}

static void end_other(struct open_spans *owner, uint64_t index, uint64_t ticks)
{
    if (index < owner->begun)
        remove_index(owner, index);
    else
        push(owner, (struct open_entry){.index = index, .ticks = ticks, .is_end = true});
}

void open_spans_pass(struct open_spans *spans, const struct slot *head, open_spans_finder *find,
                     void *context)
{
    spans->ticks = head->value;
    if (head->kind == RECORD_BEGIN) {
        uint64_t index = spans->begun++;
        if (!remove_index(spans, index) && index >= spans->doubted)
            push(spans, (struct open_entry){index, head->value, head->id, head->activity, false});
    } else if (head->kind == RECORD_END) {
        remove_index(spans, spans->begun - head->id);
    } else if (head->kind == RECORD_END_OTHER) {
        const struct slot *fields = slot_first_arg(head);
        struct open_spans *owner = find(context, (uint32_t)fields[END_OTHER_THREAD].value);
        if (owner)
            end_other(owner, fields[END_OTHER_INDEX].value, head->value);
    }
}

const struct open_entry *open_spans_innermost(const struct open_spans *spans)
{
    for (size_t at = spans->count; at-- > 0;)
        if (!spans->entries[at].is_end)
            return &spans->entries[at];
    return NULL;
}
