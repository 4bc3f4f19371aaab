#include "analysis/timeline_sample.h"

#include "readers/read.h"

struct gatherer {
    struct trace_sink sink; /* first, so that the sink is the gatherer */
    struct closeup *closeups;
    size_t count;
};

static uint64_t row_key(int64_t pid, int64_t tid)
{
    return (uint64_t)pid * UINT64_C(0x9e3779b97f4a7c15) + (uint64_t)tid;
}

const struct text *closeup_row_name(const struct closeup *closeup, const struct closeup_span *span)
{
    uint64_t position = map_get(&closeup->row_names, row_key(span->pid, span->tid));
    return position ? closeup->row_titles.items[position - 1] : NULL;
}

static int name_row(struct closeup *closeup, const struct trace_event *event)
{
    const struct text **title = ARRAY_PUSH(&closeup->row_titles);
    return title && (*title = label_of(&closeup->labels, event->name)) &&
                   map_put(&closeup->row_names, row_key(event->pid, event->tid),
                           closeup->row_titles.count)
               ? 0
               : -ENOMEM;
}

int closeup_compare_rows(const struct closeup_span *one, const struct closeup_span *other)
{
    int order = one->is_on_device - other->is_on_device;
    if (order == 0)
        order = compare_integers(one->pid, other->pid);
    return order != 0 ? order : compare_integers(one->tid, other->tid);
}

static int longest_first(const void *left, const void *right)
{
    return compare_integers(((const struct closeup_span *)right)->duration_ns,
                            ((const struct closeup_span *)left)->duration_ns);
}

static int by_row_and_parents_first(const void *left, const void *right)
{
    const struct closeup_span *one = left;
    const struct closeup_span *other = right;
    int order = closeup_compare_rows(one, other);
    if (order == 0)
        order = compare_integers(one->start_ns, other->start_ns);
    return order != 0 ? order : longest_first(one, other);
}

static void sort_spans(struct closeup *closeup, int (*order)(const void *, const void *))
{
    if (closeup->spans.count > 0)
        qsort(closeup->spans.items, closeup->spans.count, sizeof *closeup->spans.items, order);
}

/* A parent is at least as long as its children, so what is kept still nests. */
static void keep_longest(struct closeup *closeup)
{
    if (closeup->spans.count <= closeup->most_spans)
        return;
    sort_spans(closeup, longest_first);
    closeup->least_ns = saturating_add(closeup->spans.items[closeup->most_spans].duration_ns, 1);
    closeup->left_out += closeup->spans.count - closeup->most_spans;
    closeup->spans.count = closeup->most_spans;
}

static int add_span(struct closeup *closeup, const struct trace_event *event)
{
    if (event->start_ns >= closeup->window.end_ns ||
        saturating_add(event->start_ns, MAX(event->duration_ns, 1)) <= closeup->window.start_ns)
        return 0;
    if (event->duration_ns < closeup->least_ns) {
        closeup->left_out++;
        return 0;
    }
    const struct text *name = label_of(&closeup->labels, event->name);
    struct closeup_span *span = name ? ARRAY_PUSH(&closeup->spans) : NULL;
    if (!span)
        return -ENOMEM;
    enum call_kind kind = call_kind_of(event);
    *span = (struct closeup_span){
        .name = name,
        .is_on_device = kind == CALL_DEVICE_WORK || kind == CALL_DEVICE_ANNOTATION ||
                        text_is(event->category, "cuda_sync"),
        .pid = event->pid,
        .tid = event->tid,
        .start_ns = saturating_subtract(event->start_ns, closeup->window.start_ns),
        .duration_ns = event->duration_ns,
    };
    if (closeup->spans.count >= 2 * closeup->most_spans)
        keep_longest(closeup);
    return 0;
}

static int add_event(struct trace_sink *sink, const struct trace_event *event)
{
    const struct gatherer *gatherer = (struct gatherer *)sink;
    int err = 0;
    for (size_t at = 0; err == 0 && at < gatherer->count; at++) {
        if (event->kind == EVENT_ROW_NAME)
            err = name_row(&gatherer->closeups[at], event);
        else if (event->kind == EVENT_SPAN && !text_is(event->category, "Trace")) /* the frame */
            err = add_span(&gatherer->closeups[at], event);
    }
    return err;
}

static void settle(struct closeup *closeup)
{
    keep_longest(closeup);
    sort_spans(closeup, by_row_and_parents_first);
}

int closeups_read(struct closeup *closeups, size_t count, const char *path, struct fault *fault)
{
    static const char *const no_args[] = {NULL};
    struct gatherer gatherer = {{.event = add_event, .wanted_args = no_args}, closeups, count};
    struct trace_info info;
    int err = trace_read(path, &gatherer.sink, &info, fault);
    for (size_t at = 0; at < count; at++)
        settle(&closeups[at]);
    return err;
}

void closeup_halve(struct closeup *closeup)
{
    closeup->most_spans /= 2;
    settle(closeup);
}

void closeup_free(struct closeup *closeup)
{
    free(closeup->spans.items);
    free((void *)closeup->row_titles.items);
    labels_free(&closeup->labels);
    map_free(&closeup->row_names);
}
