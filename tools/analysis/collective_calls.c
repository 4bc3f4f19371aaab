#include "analysis/collective_calls.h"

static bool has(struct text name, const char *part, const char *spelling)
{
    return text_contains_in_any_case(name, part) || text_contains_in_any_case(name, spelling);
}

double collective_bus_bytes(const struct view_row *row)
{
    double ranks = (double)row->group_size;
    double bytes = (double)row->message_bytes;
    if (!names_collective(row->name))
        return bytes;
    double others = ranks > 0 ? (ranks - 1) / ranks : 0;
    return (has(row->name, "allreduce", "all_reduce") ? 2 : 1) * others * bytes;
}

/* "all_reduce" of "gloo:all_reduce". */
static struct text without_backend(struct text name)
{
    const char *colon = memrchr(name.bytes, ':', name.length);
    return colon ? text_from(name, (size_t)(colon + 1 - name.bytes)) : name;
}

static int add_call(collective_calls *calls, struct view_table *view, struct message message,
                    struct interval time, bool is_named)
{
    uint64_t group = hash_add(hash_text(message.group), (int64_t)hash_text(message.ranks));
    uint64_t key = hash_add(hash_add(hash_text(message.name), (int64_t)group), message.bytes);
    struct view_row *row = view_add_time(view, key, NULL, 0);
    struct collective_call *call = row ? ARRAY_PUSH(calls) : NULL;
    if (!call)
        return -ENOMEM;
    row->name = message.name;
    row->details[DETAIL_KIND] = is_named ? TEXT("collective") : TEXT("kernel");
    row->details[DETAIL_GROUP] = message.group;
    row->details[DETAIL_DESCRIPTION] = message.description;
    row->details[DETAIL_RANKS] = message.ranks;
    row->group_size = message.group_size;
    row->message_bytes = message.bytes;
    /* NCCL's kernel for sends also serves all-to-all, which only a group's name rules out. */
    bool is_paired = (is_named || message.group.length > 0) && has(message.name, "send", "recv");
    *call = (struct collective_call){
        time, time.start_ns, SIDETRACE_UNSET, (uint32_t)(row - view->rows.items), is_paired, group};
    return 0;
}

int collective_calls_add(collective_calls *calls, struct view_table *view,
                         const struct label *label, struct interval time)
{
    struct message message = label->message;
    message.name = without_backend(*label->name);
    return add_call(calls, view, message, time, true);
}

/* Fills in what the kernel does not say from the spans around its launch. Gives the innermost of
 * those that is a collective, or NO_SPAN. */
static uint32_t ask_launch(struct message *message, const struct linked_spans *linked,
                           const struct work *work)
{
    uint32_t found = NO_SPAN;
    struct text name = TEXT("");
    EACH_ANCESTOR(at, &linked->spans, work->launch)
    {
        const struct label *label = linked_label(linked, at);
        if (!(label->traits & TRAIT_COLLECTIVE))
            continue;
        found = found != NO_SPAN ? found : at;
        if (message->name.length == 0 && label->message.name.length > 0)
            *message = label->message;
        message->bytes = message->bytes > 0 ? message->bytes : label->message.bytes;
        if (name.length == 0 && !text_starts(*label->name, "record_param_comms"))
            name = without_backend(*label->name);
    }
    message->name = message->name.length > 0 ? message->name : name;
    return found;
}

/* `positions` goes from a collective's span to its call's position plus one. */
static int add_work(collective_calls *calls, struct view_table *view, struct map *positions,
                    const struct linked_spans *linked, const struct work *work)
{
    struct message message = work_label(linked, work)->message;
    uint32_t span = ask_launch(&message, linked, work);
    uint64_t key = hash_add(span, linked->work.streams.all.items[work->stream].pid);
    uint64_t known = span != NO_SPAN ? map_get(positions, key) : 0;
    if (known != 0) {
        struct interval *time = &calls->items[known - 1].time;
        time->end_ns = MAX(time->end_ns, work->time.end_ns);
        return 0;
    }
    bool is_named = message.name.length > 0;
    message.name = is_named ? message.name : *work_label(linked, work)->name;
    if (add_call(calls, view, message, work->time, is_named) != 0)
        return -ENOMEM;
    struct collective_call *call = &calls->items[calls->count - 1];
    call->launched_ns = work->launched.start_ns;
    /* As from batch_isend_irecv. */
    call->is_paired |= text_is(message.name, "coalesced") &&
                       text_contains(*work_label(linked, work)->name, "SendRecv");
    return span == NO_SPAN || map_put(positions, key, calls->count) ? 0 : -ENOMEM;
}

static int by_start(const void *left, const void *right)
{
    return compare_integers(((const struct collective_call *)left)->time.start_ns,
                            ((const struct collective_call *)right)->time.start_ns);
}

int collective_calls_finish(collective_calls *calls, struct view_table *view,
                            const struct linked_spans *linked)
{
    struct map positions = {0};
    int err = 0;
    ARRAY_EACH (work, &linked->work.all)
        if (err == 0 && work->work_class == WORK_COMMUNICATION)
            err = add_work(calls, view, &positions, linked, work);
    map_free(&positions);
    ARRAY_EACH (call, calls) {
        const struct step_time *step = steps_find_by_time(&linked->steps, call->launched_ns);
        call->step = step && step->is_whole ? step->number : SIDETRACE_UNSET;
        struct view_row *row = &view->rows.items[call->row];
        row->figures[FIGURE_CALLS]++;
        add_to(&row->time_ns, interval_length(call->time));
        row->figures[FIGURE_RATED_NS] = row->time_ns;
        add_to(&view->total_ns, interval_length(call->time));
    }
    if (calls->count > 0)
        qsort(calls->items, calls->count, sizeof *calls->items, by_start);
    return err;
}
