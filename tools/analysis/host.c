#include "analysis/host.h"

static int choose_rows(struct host *host)
{
    const struct linked_spans *linked = host->linked;
    const struct row_table *rows = &linked->spans.rows;
    int64_t *launches = calloc(rows->all.count + 1, sizeof *launches);
    if (!launches)
        return -ENOMEM;
    int64_t all = 0;
    ARRAY_EACH (work, &linked->work.all) {
        if (work->launch == NO_SPAN || work->work_class == WORK_MEMORY)
            continue;
        launches[linked->spans.all.items[work->launch].row]++;
        all++;
    }
    uint32_t next = linked->training ? row_table_find(rows, linked->training->pid,
                                                      linked->training->tid, LAYER_CALLS)
                                     : NO_ROW;
    /* Autograd's threads count even where they launch nothing, and XLA's have no launches. */
    for (uint32_t row = 0; row < rows->all.count; row++) {
        const struct span_row *own = &rows->all.items[row];
        const struct thread *thread = threads_find(linked->threads, own->pid, own->tid);
        if (own->layer == LAYER_CALLS &&
            (thread ? thread->marks[MARK_BACKWARD].count > 0
                    : own->end > own->first &&
                          linked_label(linked, own->first)->kind == CALL_XLA_HOST))
            launches[row] += all + 1;
    }
    do {
        if (next != NO_ROW) {
            host->rows[host->row_count++] = next;
            launches[next] = 0;
        }
        next = NO_ROW;
        for (uint32_t row = 0; row < rows->all.count; row++)
            if (launches[row] > (next != NO_ROW ? launches[next] : 0))
                next = row;
    } while (next != NO_ROW && host->row_count < MAX_HOST_ROWS);
    free(launches);
    return 0;
}

uint32_t host_operator_of(const struct host *host, uint32_t span)
{
    const struct linked_spans *linked = host->linked;
    uint32_t aten = NO_SPAN;
    uint32_t namespaced = NO_SPAN;
    uint32_t any = NO_SPAN;
    EACH_ANCESTOR(at, &linked->spans, span)
    {
        const struct label *label = linked_label(linked, at);
        aten = label->traits & TRAIT_ATEN ? at : aten;
        namespaced = namespaced == NO_SPAN && (label->traits & TRAIT_NAMESPACED) ? at : namespaced;
        any = any == NO_SPAN && label->kind != CALL_VENDOR ? at : any;
    }
    return aten != NO_SPAN ? aten : namespaced != NO_SPAN ? namespaced : any;
}

/* `copies` goes from a launch to the label of its copy, plus one. */
static int add_waits(struct host *host, uint32_t row, const struct map *copies)
{
    const struct linked_spans *linked = host->linked;
    const struct span_row *own = &linked->spans.rows.all.items[row];
    uint32_t last_copy = NO_SPAN;
    for (uint32_t at = own->first; at < own->end; at++) {
        const struct label *label = linked_label(linked, at);
        if (label->kind != CALL_VENDOR)
            continue;
        uint64_t copy = map_get(copies, at);
        last_copy = copy != 0 ? at : last_copy;
        if (!(label->traits & (TRAIT_SYNCHRONISES | TRAIT_FREES)) &&
            !(copy != 0 && (linked->labels->all.items[copy - 1].traits & TRAIT_PAGEABLE)))
            continue;
        struct device_wait *wait = ARRAY_PUSH(&host->waits);
        if (!wait)
            return -ENOMEM;
        bool is_for_copy = last_copy == at ||
                           (last_copy != NO_SPAN && !(label->traits & TRAIT_FREES) &&
                            linked->spans.parents[at] != NO_SPAN &&
                            linked->spans.parents[at] == linked->spans.parents[last_copy] &&
                            linked_label(linked, linked->spans.parents[at])->kind == CALL_OPERATOR);
        *wait = (struct device_wait){linked->spans.all.items[at].time, at,
                                     is_for_copy ? (uint32_t)(map_get(copies, last_copy) - 1)
                                                 : NO_LABEL};
    }
    return 0;
}

static int by_end(const void *left, const void *right)
{
    return compare_integers(((const struct device_wait *)left)->time.end_ns,
                            ((const struct device_wait *)right)->time.end_ns);
}

int host_init(struct host *host, struct linked_spans *linked)
{
    *host = (struct host){.linked = linked};
    int err = choose_rows(host);
    struct map copies = {0};
    ARRAY_EACH (work, &linked->work.all)
        if (work->work_class == WORK_MEMORY && work->launch != NO_SPAN &&
            !map_put(&copies, work->launch, work->label + UINT64_C(1)))
            err = -ENOMEM;
    for (size_t at = 0; err == 0 && at < host->row_count && linked->work.all.count > 0; at++)
        err = add_waits(host, host->rows[at], &copies);
    map_free(&copies);
    if (host->waits.count > 0)
        qsort(host->waits.items, host->waits.count, sizeof *host->waits.items, by_end);
    return err;
}

void host_free(struct host *host)
{
    free(host->waits.items);
}

size_t host_waits_ended_by(const struct host *host, int64_t time_ns)
{
    size_t low = 0;
    for (size_t high = host->waits.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (host->waits.items[middle].time.end_ns > time_ns)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

const struct device_wait *host_wait_of(const struct host *host, uint32_t span)
{
    int64_t end_ns = host->linked->spans.all.items[span].time.end_ns;
    size_t at = host_waits_ended_by(host, end_ns);
    for (size_t tries = 0; at > 0 && tries < MAX_ANCESTORS; at--, tries++) {
        const struct device_wait *wait = &host->waits.items[at - 1];
        if (wait->span == span || wait->time.end_ns != end_ns)
            return wait->span == span ? wait : NULL;
    }
    return NULL;
}

void host_activity_at(struct host *host, uint32_t launch, struct interval time,
                      struct host_activity *activity)
{
    struct linked_spans *linked = host->linked;
    activity->moment = moments_at(linked->moments, time);
    activity->span = NO_SPAN;
    activity->stretch_ns = 0;
    activity->until_ns = activity->moment.until_ns;
    uint32_t own_row = launch != NO_SPAN ? linked->spans.all.items[launch].row : NO_ROW;
    for (size_t at = 0; at <= host->row_count; at++) {
        uint32_t row = at == 0 ? own_row : host->rows[at - 1];
        if (at > 0 && row == own_row)
            continue;
        struct interval stretch;
        uint32_t span = span_list_at(&linked->spans, row, time.start_ns, &stretch);
        activity->until_ns = MIN(activity->until_ns, stretch.end_ns);
        if (span == NO_SPAN)
            continue;
        enum call_kind kind = linked_label(linked, span)->kind;
        bool works = kind != CALL_ANNOTATION && kind != CALL_XLA_HOST;
        /* Of XLA's threads, one waits for another, whose span is the younger. */
        if (works || activity->span == NO_SPAN ||
            (kind == CALL_XLA_HOST && linked->spans.all.items[span].time.start_ns >
                                          linked->spans.all.items[activity->span].time.start_ns)) {
            activity->span = span;
            activity->stretch_ns = interval_length(stretch);
        }
        if (works)
            break;
    }
}
