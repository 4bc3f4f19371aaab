#include "analysis/timeline_sample.h"

#include "analysis/frame_names.h"
#include "model/code_origin.h"
#include "readers/read.h"

struct gatherer {
    struct event_consumer consumer; /* first, so that the consumer is the gatherer */
    struct timeline_sample *samples;
    size_t count;
};

static uint64_t row_key(int64_t pid, int64_t tid)
{
    return (uint64_t)pid * UINT64_C(0x9e3779b97f4a7c15) + (uint64_t)tid;
}

const struct text *timeline_sample_row_name(const struct timeline_sample *sample,
                                            const struct timeline_sample_span *span)
{
    uint64_t position = map_get(&sample->row_names, row_key(span->pid, span->tid));
    return position ? sample->row_titles.items[position - 1] : NULL;
}

static int name_row(struct timeline_sample *sample, const struct trace_event *event)
{
    const struct text **title = ARRAY_PUSH(&sample->row_titles);
    return title && (*title = string_table_intern(&sample->strings, event->name)) &&
                   map_put(&sample->row_names, row_key(event->pid, event->tid),
                           sample->row_titles.count)
               ? 0
               : -ENOMEM;
}

int timeline_sample_compare_rows(const struct timeline_sample_span *one,
                                 const struct timeline_sample_span *other)
{
    int order = one->is_on_device - other->is_on_device;
    if (order == 0)
        order = compare_integers(one->pid, other->pid);
    return order != 0 ? order : compare_integers(one->tid, other->tid);
}

static int longest_first(const void *left, const void *right)
{
    return compare_integers(((const struct timeline_sample_span *)right)->duration_ns,
                            ((const struct timeline_sample_span *)left)->duration_ns);
}

static int by_row_and_parents_first(const void *left, const void *right)
{
    const struct timeline_sample_span *one = left;
    const struct timeline_sample_span *other = right;
    int order = timeline_sample_compare_rows(one, other);
    if (order == 0)
        order = compare_integers(one->start_ns, other->start_ns);
    return order != 0 ? order : longest_first(one, other);
}

static void sort_spans(struct timeline_sample *sample, int (*order)(const void *, const void *))
{
    if (sample->spans.count > 0)
        qsort(sample->spans.items, sample->spans.count, sizeof *sample->spans.items, order);
}

/* A parent is at least as long as its children, so what is kept still nests. */
static void keep_longest(struct timeline_sample *sample)
{
    if (sample->spans.count <= sample->max_spans)
        return;
    sort_spans(sample, longest_first);
    sample->min_ns = saturating_add(sample->spans.items[sample->max_spans].duration_ns, 1);
    sample->left_out += sample->spans.count - sample->max_spans;
    sample->spans.count = sample->max_spans;
}

static int add_span(struct timeline_sample *sample, const struct trace_event *event)
{
    if (event->start_ns >= sample->window.end_ns ||
        saturating_add(event->start_ns, MAX(event->duration_ns, 1)) <= sample->window.start_ns)
        return 0;
    if (event->duration_ns < sample->min_ns) {
        sample->left_out++;
        return 0;
    }
    const struct text *name = string_table_intern(&sample->strings, event->name);
    struct timeline_sample_span *span = name ? ARRAY_PUSH(&sample->spans) : NULL;
    if (!span)
        return -ENOMEM;
    enum call_kind kind = call_kind_of(event);
    *span = (struct timeline_sample_span){
        .name = name,
        .is_on_device = kind == CALL_DEVICE_WORK || kind == CALL_DEVICE_ANNOTATION ||
                        text_is(event->category, "cuda_sync"),
        .pid = event->pid,
        .tid = event->tid,
        .start_ns = saturating_subtract(event->start_ns, sample->window.start_ns),
        .duration_ns = event->duration_ns,
    };
    if (sample->spans.count >= 2 * sample->max_spans)
        keep_longest(sample);
    return 0;
}

/* Of the samples only the user's lines, without their directories. The flame graph has the rest. */
static int add_sample(struct timeline_sample *sample, const struct trace_event *event)
{
    struct code_place place = code_place_of_span(event->name);
    if (!file_is_users(place.file))
        return 0;
    struct buffer name = {0};
    buffer_add(&name, place.function.bytes, place.function.length);
    buffer_add_string(&name, " (");
    place_add_line(&name, &place, true);
    buffer_add_byte(&name, ')');
    struct trace_event line = *event;
    line.name = buffer_text(&name);
    int err = name.failed ? -ENOMEM : add_span(sample, &line);
    buffer_free(&name);
    return err;
}

static int add_event(struct event_consumer *consumer, const struct trace_event *event)
{
    const struct gatherer *gatherer = (struct gatherer *)consumer;
    int err = 0;
    for (size_t at = 0; err == 0 && at < gatherer->count; at++) {
        if (event->kind == EVENT_ROW_NAME)
            err = name_row(&gatherer->samples[at], event);
        else if (call_kind_of(event) == CALL_SAMPLE)
            err = add_sample(&gatherer->samples[at], event);
        else if (event->kind == EVENT_SPAN && !text_is(event->category, "Trace")) /* the frame */
            err = add_span(&gatherer->samples[at], event);
    }
    return err;
}

static void settle(struct timeline_sample *sample)
{
    keep_longest(sample);
    sort_spans(sample, by_row_and_parents_first);
}

int timeline_samples_read(struct timeline_sample *samples, size_t count, const char *path,
                          struct error *error)
{
    static const char *const no_args[] = {NULL};
    struct gatherer gatherer = {{.event = add_event, .wanted_args = no_args}, samples, count};
    struct trace_info info;
    int err = trace_read(path, &gatherer.consumer, &info, error);
    for (size_t at = 0; at < count; at++)
        settle(&samples[at]);
    return err;
}

void timeline_sample_halve(struct timeline_sample *sample)
{
    sample->max_spans /= 2;
    settle(sample);
}

void timeline_sample_free(struct timeline_sample *sample)
{
    free(sample->spans.items);
    free((void *)sample->row_titles.items);
    string_table_free(&sample->strings);
    map_free(&sample->row_names);
}
