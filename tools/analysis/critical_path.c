#include "analysis/critical_path.h"

#include "analysis/idle.h"

/* A wait that ends this soon after some work was waiting for that work. */
#define WAKE_UP_NS (200 * MICROSECOND)
/* How many pieces of work that end at about one time are considered. */
enum { MAX_CANDIDATES = 32 };

struct finder {
    struct view_table *view;
    path_segments *segments;
    struct host *host;
    bool has_operators; /* else what is outside spans may be in one */
    const struct work **by_end;
    size_t count;
    int64_t start_ns; /* of the step */
};

/* Where the walk is: at the end of some work, or else on the host. */
struct position {
    int64_t time_ns;
    const struct work *work;
    uint32_t launch; /* on the host: the call that it came from, or NO_SPAN */
};

static int by_end(const void *left, const void *right)
{
    return compare_integers((*(const struct work *const *)left)->time.end_ns,
                            (*(const struct work *const *)right)->time.end_ns);
}

static size_t count_ended_by(const struct finder *finder, int64_t time_ns)
{
    size_t low = 0;
    for (size_t high = finder->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (finder->by_end[middle]->time.end_ns > time_ns)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void add_segment(struct finder *finder, const struct span_row *row, struct interval time)
{
    path_segments *segments = finder->segments;
    struct path_segment *last = segments->count > 0 ? &segments->items[segments->count - 1] : NULL;
    if (last && last->pid == row->pid && last->tid == row->tid &&
        (last->time.end_ns == time.start_ns || last->time.start_ns == time.end_ns)) {
        last->time = (struct interval){MIN(last->time.start_ns, time.start_ns),
                                       MAX(last->time.end_ns, time.end_ns)};
    } else if (ARRAY_PUSH(segments)) {
        segments->items[segments->count - 1] = (struct path_segment){time, row->pid, row->tid};
    } else {
        finder->view->has_failed = true;
    }
}

/* `row` may be NULL. */
static void add_link(struct finder *finder, const char *kind, struct text name,
                     const struct frame *line, const struct span_row *row, struct interval time)
{
    time.start_ns = MAX(time.start_ns, finder->start_ns);
    if (time.start_ns >= time.end_ns)
        return;
    uint64_t key = hash_add(hash_text(name) + *kind, line ? (int64_t)line->line_key : 0);
    struct view_row *added = view_add_time(finder->view, key, line, interval_length(time));
    if (added) {
        added->name = name;
        added->details[DETAIL_KIND] = text_of(kind);
    }
    add_to(&finder->view->total_ns, interval_length(time));
    if (row)
        add_segment(finder, row, time);
}

static void add_host_time(struct finder *finder, uint32_t launch, struct interval time)
{
    struct host *host = finder->host;
    const struct linked_spans *linked = host->linked;
    for (time.start_ns = MAX(time.start_ns, finder->start_ns); time.start_ns < time.end_ns;) {
        struct host_activity activity;
        host_activity_at(host, launch, time, &activity);
        uint32_t called = host_operator_of(host, activity.span);
        called = called != NO_SPAN ? called : activity.span;
        const struct label *label = called != NO_SPAN ? linked_label(linked, called) : NULL;
        const struct frame *stack = activity.moment.stack;
        bool is_python = !label || label->kind == CALL_ANNOTATION;
        const struct span_row *row = label ? span_list_row(&linked->spans, called)
                                     : host->row_count > 0
                                         ? &linked->spans.rows.all.items[host->rows[0]]
                                         : NULL;
        add_link(finder, is_python && finder->has_operators ? "python" : "host",
                 label && !(is_python && stack) ? *label->name
                 : finder->has_operators        ? TEXT("(outside operators)")
                                                : TEXT("(operators not recorded)"),
                 is_python && stack ? stack->shown : NULL, row,
                 (struct interval){time.start_ns, activity.until_ns});
        time.start_ns = activity.until_ns;
    }
}

/* The work whose end let the wait return, or NULL if the device had finished before it began. */
static const struct work *awaited_work(const struct finder *finder, const struct device_wait *wait)
{
    size_t ended = count_ended_by(finder, wait->time.end_ns);
    for (size_t at = ended; at > 0 && ended - at < MAX_CANDIDATES; at--) {
        const struct work *work = finder->by_end[at - 1];
        if (work->time.end_ns <= wait->time.start_ns)
            break;
        if (work->launched.start_ns < wait->time.end_ns &&
            (work->launch == NO_SPAN || work->launched.start_ns <= wait->time.start_ns ||
             saturating_subtract(wait->time.end_ns, work->time.end_ns) < WAKE_UP_NS))
            return work;
    }
    return NULL;
}

static struct position leave_host(struct finder *finder, struct position from)
{
    const struct host *host = finder->host;
    for (size_t at = host_waits_ended_by(host, from.time_ns);
         at > 0 && host->waits.items[at - 1].time.end_ns > finder->start_ns; at--) {
        const struct work *work = awaited_work(finder, &host->waits.items[at - 1]);
        if (work) {
            add_host_time(finder, from.launch, (struct interval){work->time.end_ns, from.time_ns});
            return (struct position){work->time.end_ns, work, NO_SPAN};
        }
    }
    add_host_time(finder, from.launch, (struct interval){finder->start_ns, from.time_ns});
    return (struct position){finder->start_ns, NULL, NO_SPAN};
}

/* The last to end before it on its device. Its own stream's goes first if it has only just ended,
 * and may then overlap it a little. */
static const struct work *work_before(const struct finder *finder, const struct work *work)
{
    const struct span_row *streams = finder->host->linked->work.streams.all.items;
    int64_t start_ns = work->time.start_ns;
    size_t ended =
        count_ended_by(finder, MIN(work->time.end_ns, saturating_add(start_ns, USUAL_DELAY_NS)));
    const struct work *latest = NULL;
    for (size_t at = ended; at > 0 && ended - at < MAX_CANDIDATES; at--) {
        const struct work *other = finder->by_end[at - 1];
        if (other->time.start_ns >= start_ns ||
            streams[other->stream].pid != streams[work->stream].pid)
            continue;
        if (latest && saturating_subtract(start_ns, other->time.end_ns) > USUAL_DELAY_NS)
            break;
        if (other->stream == work->stream)
            return other;
        latest = latest || other->time.end_ns > start_ns ? latest : other;
    }
    return latest;
}

/* Work that starts long after its launch and just after another device's has waited for that. */
static const struct work *work_just_before(const struct finder *finder, const struct work *work,
                                           const struct work *own)
{
    int64_t start_ns = work->time.start_ns;
    size_t ended = count_ended_by(finder, start_ns);
    if (ended == 0 || work_launch_delay_ns(work) < USUAL_DELAY_NS ||
        (own && saturating_subtract(start_ns, own->time.end_ns) <= USUAL_DELAY_NS))
        return own;
    const struct work *last = finder->by_end[ended - 1];
    return saturating_subtract(start_ns, last->time.end_ns) <= USUAL_DELAY_NS ? last : own;
}

static struct position leave_work(struct finder *finder, struct position from)
{
    const struct linked_spans *linked = finder->host->linked;
    const struct work *work = from.work;
    const struct span_row *row = &linked->work.streams.all.items[work->stream];
    int64_t start_ns = MIN(work->time.start_ns, from.time_ns);
    add_link(finder, work_class_name(work->work_class), *work_label(linked, work)->name, NULL, row,
             (struct interval){start_ns, from.time_ns});
    const struct work *before = work_just_before(finder, work, work_before(finder, work));
    int64_t free_ns = before ? MIN(before->time.end_ns, start_ns) : INT64_MIN;
    /* A call that blocks ends after its work begins, and then only its start counts. */
    int64_t ready_ns = work->launched.end_ns <= start_ns ? work->launched.end_ns
                       : work->launched.start_ns < free_ns &&
                               saturating_subtract(start_ns, free_ns) < USUAL_DELAY_NS
                           ? work->launched.start_ns
                           : start_ns;
    ready_ns = work->launch == NO_SPAN && before ? INT64_MIN : ready_ns;
    if (before && free_ns >= ready_ns) {
        add_link(finder, "delay", TEXT("(between kernels)"), NULL, row,
                 (struct interval){free_ns, start_ns});
        return (struct position){free_ns, before, NO_SPAN};
    }
    add_link(finder, "delay", TEXT("(launch to start)"), NULL, row,
             (struct interval){ready_ns, start_ns});
    return (struct position){ready_ns, NULL, work->launch};
}

static void walk(struct finder *finder, const struct step_time *step)
{
    struct interval time = step_interval(step);
    finder->start_ns = time.start_ns;
    size_t ended = count_ended_by(finder, time.end_ns);
    const struct work *last = ended > 0 ? finder->by_end[ended - 1] : NULL;
    struct position at = {time.end_ns, last && last->time.end_ns == time.end_ns ? last : NULL,
                          NO_SPAN};
    /* Each piece of work begins before it is left, so time goes back at least every other turn. */
    while (at.time_ns > time.start_ns)
        at = at.work ? leave_work(finder, at) : leave_host(finder, at);
}

int critical_paths_find(struct view_table *view, path_segments *segments, struct host *host,
                        bool has_operators, const struct step_time *steps, size_t step_count)
{
    const struct device_work *work = &host->linked->work;
    struct finder finder = {
        view, segments, host, has_operators,
        .by_end = (const struct work **)calloc(work->all.count + 1, sizeof *finder.by_end)};
    if (!finder.by_end)
        return -ENOMEM;
    ARRAY_EACH (one, &work->all)
        if (one->time.end_ns > one->time.start_ns)
            finder.by_end[finder.count++] = one;
    qsort((void *)finder.by_end, finder.count, sizeof *finder.by_end, by_end);
    for (size_t at = 0; at < step_count; at++)
        if (steps[at].is_whole)
            walk(&finder, &steps[at]);
    free((void *)finder.by_end);
    return view->has_failed ? -ENOMEM : 0;
}
