#include "analysis/device_work.h"

#include "analysis/correlation.h"
#include "analysis/merge_sort.h"

int device_work_add(struct device_work *work, const struct trace_event *event, uint32_t label)
{
    uint32_t stream = row_table_take(&work->streams, event->pid, event->tid, 0);
    struct work *added = stream != NO_ROW ? ARRAY_PUSH(&work->all) : NULL;
    if (!added)
        return -ENOMEM;
    *added = (struct work){interval_of_event(event), .correlation = correlation_of(event),
                           .operator_id = event->id, .label = label,
                           .stream = stream,         .launch = NO_SPAN};
    return 0;
}

struct link {
    int64_t number;
    uint32_t span;
};

/* Sorted by number. Numbers are mostly sought in that order, so this beats a hash table. */
struct links {
    ARRAY(struct link) all;
    size_t last_found;
};

static inline bool has_lower_number(const void *left, const void *right, const void *unused)
{
    (void)unused;
    return ((const struct link *)left)->number < ((const struct link *)right)->number;
}

/* Those of runtime calls, or of the other spans. */
static bool list_links(struct links *links, const struct span_list *spans,
                       const struct labels *labels, bool are_calls)
{
    links->all.count = links->last_found = 0;
    for (uint32_t at = 0; at < spans->all.count; at++) {
        int64_t link = spans->all.items[at].link;
        if (link == 0 || span_list_row(spans, at)->layer != 0 ||
            (label_of_span(labels, spans, at)->kind == CALL_VENDOR) != are_calls)
            continue;
        /* The driver's half of a runtime call has the same correlation. */
        uint32_t parent = spans->parents[at];
        bool is_inner = are_calls && parent != NO_SPAN && spans->all.items[parent].link == link &&
                        label_of_span(labels, spans, parent)->kind == CALL_VENDOR;
        if (is_inner)
            continue;
        struct link *added = ARRAY_PUSH(&links->all);
        if (!added)
            return false;
        *added = (struct link){link, at};
    }
    return merge_sort(links->all.items, links->all.count, sizeof(struct link), has_lower_number,
                      NULL);
}

/* The last span with that link, or NO_SPAN. */
static uint32_t find_link(struct links *links, int64_t number)
{
    enum { NEARBY = 4 };
    const struct link *all = links->all.items;
    size_t near = links->last_found;
    size_t low = near > 0 && all[near - 1].number <= number ? near : 0;
    size_t high = near + NEARBY < links->all.count && all[near + NEARBY].number > number
                      ? near + NEARBY
                      : links->all.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (all[middle].number > number)
            high = middle;
        else
            low = middle + 1;
    }
    links->last_found = low;
    return low > 0 && all[low - 1].number == number ? all[low - 1].span : NO_SPAN;
}

/* Until 2023 Kineto gave work its correlation in place of its operator's id. */
static bool may_link_to_operator(const struct work *work)
{
    return work->launch == NO_SPAN && work->operator_id != 0 &&
           work->operator_id != work->correlation;
}

static bool find_launches(struct device_work *all, const struct span_list *spans,
                          const struct labels *labels)
{
    struct links links = {0};
    bool is_ok = list_links(&links, spans, labels, true);
    bool needs_operators = false;
    ARRAY_EACH (work, &all->all) {
        work->launch = find_link(&links, work->correlation);
        needs_operators |= may_link_to_operator(work);
    }
    if (is_ok && needs_operators) {
        is_ok = list_links(&links, spans, labels, false);
        ARRAY_EACH (work, &all->all) {
            uint32_t found =
                may_link_to_operator(work) ? find_link(&links, work->operator_id) : NO_SPAN;
            if (found != NO_SPAN && spans->all.items[found].time.start_ns <= work->time.start_ns)
                work->launch = found;
        }
    }
    free(links.all.items);
    return is_ok;
}

uint32_t work_origin(const struct work *work, const struct span_list *spans,
                     const struct labels *labels)
{
    uint32_t other = work->launch;
    EACH_ANCESTOR(at, spans, work->launch)
    {
        if (label_of_span(labels, spans, at)->kind == CALL_OPERATOR)
            return at;
        if (label_of_span(labels, spans, other)->kind == CALL_VENDOR)
            other = at;
    }
    return other;
}

/* An operator inside a collective, such as a copy of its result, does its own work. */
static bool is_launched_by_collective(const struct work *work, const struct span_list *spans,
                                      const struct labels *labels)
{
    EACH_ANCESTOR(at, spans, work->launch)
    {
        const struct label *label = label_of_span(labels, spans, at);
        if ((label->traits & TRAIT_COLLECTIVE) || label->kind == CALL_OPERATOR)
            return label->traits & TRAIT_COLLECTIVE;
    }
    return false;
}

static void take_from_launch(struct work *work, const struct span_list *spans,
                             struct labels *labels)
{
    struct label *label = &labels->all.items[work->label];
    work->work_class = label->work_class;
    if (work->launch == NO_SPAN)
        return;
    work->launched = spans->all.items[work->launch].time;
    if (label_of_span(labels, spans, work->launch)->kind != CALL_VENDOR)
        work->launched.end_ns = MIN(work->launched.end_ns, work->time.start_ns);
    label->launch_delay_ns = saturating_add(label->launch_delay_ns, work_launch_delay_ns(work));
    if (work->work_class == WORK_COMPUTE && is_launched_by_collective(work, spans, labels))
        work->work_class = WORK_COMMUNICATION;
}

static int64_t device_of(const struct device_work *all, const struct work *work)
{
    return all->streams.all.items[work->stream].pid;
}

static inline bool by_device_and_start(const void *left, const void *right, const void *all)
{
    const struct work *one = left;
    const struct work *other = right;
    int order = compare_integers(device_of(all, one), device_of(all, other));
    order = order != 0 ? order : compare_integers(one->time.start_ns, other->time.start_ns);
    return order != 0 ? order < 0 : one->time.end_ns < other->time.end_ns;
}

bool device_work_next_device(const struct device_work *work, struct work_range *range)
{
    size_t first = range->items ? (size_t)(range->items - work->all.items) + range->count : 0;
    if (first == work->all.count)
        return false;
    *range = (struct work_range){work->all.items + first, 1};
    while (first + range->count < work->all.count &&
           device_of(work, range->items + range->count) == device_of(work, range->items))
        range->count++;
    return true;
}

/* A stream keeps its order. So work with no launch was queued right after the work before it there,
 * or before the trace if it is ahead of all that has one. */
static bool guess_launches(struct device_work *all)
{
    struct stream {
        bool has_launches;
        bool has_begun;
        int64_t launched_ns;
    } *streams = calloc(all->streams.all.count, sizeof *streams);
    if (!streams)
        return false;
    int64_t first_ns = NEVER;
    ARRAY_EACH (work, &all->all) {
        streams[work->stream].has_launches |= work->launch != NO_SPAN;
        first_ns = MIN(first_ns, work->launch != NO_SPAN ? work->time.start_ns : NEVER);
    }
    all->has_launches = first_ns != NEVER;
    ARRAY_EACH (work, &all->all) {
        struct stream *stream = &streams[work->stream];
        if (work->launch != NO_SPAN) {
            *stream = (struct stream){true, true, work->launched.start_ns};
            continue;
        }
        bool is_earlier =
            stream->has_launches || (all->has_launches && work->time.start_ns < first_ns);
        work->launched.start_ns = work->launched.end_ns = stream->has_begun ? stream->launched_ns
                                                          : is_earlier      ? BEFORE_THE_TRACE
                                                                            : work->time.start_ns;
    }
    free(streams);
    return true;
}

int device_work_link(struct device_work *work, const struct span_list *spans, struct labels *labels)
{
    if (work->all.count == 0)
        return 0;
    if (!find_launches(work, spans, labels))
        return -ENOMEM;
    ARRAY_EACH (one, &work->all)
        take_from_launch(one, spans, labels);
    ARRAY_EACH (one, &work->all) {
        work->computes |= one->work_class != WORK_MEMORY;
        if (one->work_class == WORK_COMMUNICATION)
            labels->all.items[one->label].work_class = WORK_COMMUNICATION;
    }
    return merge_sort(work->all.items, work->all.count, sizeof *work->all.items,
                      by_device_and_start, work) &&
                   guess_launches(work)
               ? 0
               : -ENOMEM;
}

void device_work_free(struct device_work *work)
{
    free(work->all.items);
    row_table_free(&work->streams);
    *work = (struct device_work){0};
}
