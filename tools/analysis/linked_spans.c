#include "analysis/linked_spans.h"

#include "analysis/correlation.h"

static bool is_listed(enum call_kind kind)
{
    return kind == CALL_OPERATOR || kind == CALL_ANNOTATION || kind == CALL_VENDOR ||
           (kind >= CALL_XLA_OP && kind <= CALL_FOREIGN);
}

bool linked_spans_want(const struct trace_event *event, enum call_kind kind,
                       struct span_wishes wishes)
{
    return is_listed(kind) || kind == CALL_DEVICE_WORK ||
           (wishes.all && event->kind == EVENT_SPAN && kind != CALL_SAMPLE) ||
           (wishes.modules && kind == CALL_PYTHON && text_starts(event->name, MODULE_PREFIX));
}

static inline int keep(struct linked_spans *linked, const struct trace_event *event,
                       struct span span, unsigned layer)
{
    span.time = interval_of_event(event);
    return span_list_add(&linked->spans, span, event->pid, event->tid, layer);
}

static int keep_for_modules(struct linked_spans *linked, const struct trace_event *event,
                            uint32_t position)
{
    const struct label *label = &linked->labels->all.items[position];
    if (label->kind == CALL_PYTHON && text_starts(event->name, MODULE_PREFIX))
        return keep(linked, event, (struct span){.label = position}, LAYER_MODULES);
    if (label->kind != CALL_OPERATOR)
        return 0;
    /* In some releases only the node has the number, and not autograd's span around it. */
    enum module_scope scope = label->traits & TRAIT_BACKWARD_NODE       ? SCOPE_AROUND_NODE
                              : event_integer(event, THREAD_KEY, 0) > 0 ? SCOPE_NODE
                                                                        : SCOPE_MODULE;
    if (scope != SCOPE_MODULE &&
        keep(linked, event, (struct span){.label = position, .link = scope}, LAYER_MODULES) != 0)
        return -ENOMEM;
    int64_t link = saturating_add(event_integer(event, SEQUENCE_KEY, -1), 1);
    struct span span = {.label = position,
                        .link = scope == SCOPE_MODULE || link <= 0 ? link : -link};
    return link > 0 ? keep(linked, event, span, LAYER_SEQUENCES) : 0;
}

int linked_spans_add(struct linked_spans *linked, const struct trace_event *event,
                     enum call_kind kind, uint32_t position, struct span_wishes wishes)
{
    if (wishes.modules && keep_for_modules(linked, event, position) != 0)
        return -ENOMEM;
    if (!is_listed(kind) && kind != CALL_DEVICE_WORK)
        return wishes.all ? keep(linked, event, (struct span){.label = position, .link = event->id},
                                 LAYER_UNLISTED + kind)
                          : 0;
    /* A loop of XLA's has a span around those of its body. */
    bool has_self_time = event->self_ns != SIDETRACE_UNSET && kind != CALL_XLA_OP;
    label_count(&linked->labels->all.items[position], event->duration_ns,
                has_self_time && kind != CALL_DEVICE_WORK ? event->self_ns : event->duration_ns);
    if (kind == CALL_DEVICE_WORK)
        return device_work_add(&linked->work, event, position);
    /* A journal gives a call before the operators around it. */
    linked->has_runtime_calls |= kind == CALL_VENDOR;
    bool is_update = linked->labels->all.items[position].traits & TRAIT_UPDATE;
    if (has_self_time && !wishes.calls && !is_update && !linked->has_runtime_calls &&
        linked->work.all.count == 0)
        return 0;
    return keep(linked, event,
                (struct span){.label = position,
                              .level = kind == CALL_VENDOR ? 2 : kind != CALL_ANNOTATION,
                              .has_self_time = has_self_time,
                              .link = kind == CALL_VENDOR ? correlation_of(event) : event->id},
                LAYER_CALLS);
}

static void deduct(void *context, const struct span *parent, const struct span *child,
                   int64_t covered_ns)
{
    struct linked_spans *linked = context;
    if (parent && !parent->has_self_time &&
        linked->spans.rows.all.items[child->row].layer == LAYER_CALLS)
        add_to(&linked->labels->all.items[parent->label].self_ns, -covered_ns);
}

int linked_spans_link(struct linked_spans *linked)
{
    int err = span_list_nest(&linked->spans, deduct, linked);
    return err ? err : device_work_link(&linked->work, &linked->spans, linked->labels);
}

void linked_spans_free(struct linked_spans *linked)
{
    span_list_free(&linked->spans);
    device_work_free(&linked->work);
    moments_free(linked->moments);
    free(linked->steps.items);
    free(linked->windows.items);
    *linked = (struct linked_spans){0};
}

static bool is_marked(const struct thread *thread, enum mark mark, int64_t time_ns)
{
    const interval_set *set = &thread->marks[mark];
    size_t at = intervals_first_after(set, time_ns);
    return at < set->count && set->items[at].start_ns <= time_ns;
}

enum phase linked_phase_at(struct linked_spans *linked, const struct span_row *row, int64_t time_ns)
{
    const struct thread *training = linked->training;
    if (training && training->tid == row->tid && training->pid == row->pid)
        return moments_at(linked->moments, (struct interval){time_ns, NEVER}).phase;
    const struct thread *thread = threads_find(linked->threads, row->pid, row->tid);
    return !thread                                     ? PHASE_OTHER
           : is_marked(thread, MARK_BACKWARD, time_ns) ? PHASE_BACKWARD
           : is_marked(thread, MARK_DATA, time_ns)     ? PHASE_DATA
                                                       : PHASE_OTHER;
}
