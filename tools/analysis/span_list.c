#include "analysis/span_list.h"

#include "analysis/merge_sort.h"

enum { MAX_ROWS = 1 << 29, NEARBY_SPANS = 8 };

/* If the row is absent, `key` is left at the one to add it under. */
static inline uint32_t find_row(const struct row_table *rows, int64_t pid, int64_t tid,
                                unsigned layer, uint64_t *key)
{
    *key = hash_add((uint64_t)pid + layer, tid);
    for (uint64_t position; (position = map_get(&rows->positions, *key)) != 0; ++*key) {
        const struct span_row *known = &rows->all.items[position - 1];
        if (known->pid == pid && known->tid == tid && known->layer == layer)
            return (uint32_t)(position - 1);
    }
    return NO_ROW;
}

uint32_t row_table_find(const struct row_table *rows, int64_t pid, int64_t tid, unsigned layer)
{
    return find_row(rows, pid, tid, layer, &(uint64_t){0});
}

uint32_t row_table_take(struct row_table *rows, int64_t pid, int64_t tid, unsigned layer)
{
    uint64_t key;
    uint32_t known = find_row(rows, pid, tid, layer, &key);
    if (known != NO_ROW || rows->all.count >= MAX_ROWS)
        return known;
    struct span_row *row = ARRAY_PUSH(&rows->all);
    if (!row || !map_put(&rows->positions, key, rows->all.count))
        return NO_ROW;
    *row = (struct span_row){pid, tid, .layer = layer};
    return (uint32_t)(rows->all.count - 1);
}

void row_table_free(struct row_table *rows)
{
    free(rows->all.items);
    map_free(&rows->positions);
    *rows = (struct row_table){0};
}

static inline bool comes_before(const void *left, const void *right, const void *unused)
{
    (void)unused;
    const struct span *one = left;
    const struct span *other = right;
    if (one->time.start_ns != other->time.start_ns)
        return one->time.start_ns < other->time.start_ns;
    if (one->time.end_ns != other->time.end_ns)
        return one->time.end_ns > other->time.end_ns;
    return one->level != other->level ? one->level < other->level : one->link < other->link;
}

static bool sort_spans(struct span_list *spans)
{
    struct span *sorted = array_resize(NULL, spans->all.count, sizeof *sorted);
    if (!sorted)
        return false;
    ARRAY_EACH (span, &spans->all)
        spans->rows.all.items[span->row].end++;
    uint32_t first = 0;
    ARRAY_EACH (row, &spans->rows.all) {
        first += row->end;
        row->first = row->last_found = row->end = first - row->end;
    }
    ARRAY_EACH (span, &spans->all)
        sorted[spans->rows.all.items[span->row].end++] = *span;
    ARRAY_EACH (row, &spans->rows.all)
        merge_sort_in(spans->all.items, sorted + row->first, row->end - row->first, sizeof *sorted,
                      comes_before, NULL);
    free(spans->all.items);
    spans->all.items = sorted;
    spans->all.capacity = spans->all.count;
    return true;
}

int span_list_nest(struct span_list *spans, span_visitor *visit, void *context)
{
    struct open_span {
        uint32_t position;
        int64_t end_ns; /* no later than that of the span around it */
    };
    if (spans->all.count == 0)
        return 0;
    if (!sort_spans(spans))
        return -ENOMEM;
    const struct span *all = spans->all.items;
    spans->parents = array_resize(NULL, spans->all.count, sizeof *spans->parents);
    ARRAY(struct open_span) open = {0};
    uint32_t at = 0;
    for (; spans->parents && at < spans->all.count; at++) {
        if (at == spans->rows.all.items[all[at].row].first)
            open.count = 0;
        while (open.count > 0 && open.items[open.count - 1].end_ns <= all[at].time.start_ns)
            open.count--;
        struct open_span around =
            open.count > 0 ? open.items[open.count - 1] : (struct open_span){NO_SPAN, NEVER};
        struct open_span *own = ARRAY_PUSH(&open);
        if (!own)
            break;
        *own = (struct open_span){at, MIN(all[at].time.end_ns, around.end_ns)};
        spans->parents[at] = around.position;
        visit(context, around.position != NO_SPAN ? &all[around.position] : NULL, &all[at],
              saturating_subtract(own->end_ns, all[at].time.start_ns));
    }
    free(open.items);
    return at == spans->all.count ? 0 : -ENOMEM;
}

/* The position of the row's first span that begins after that time. */
static uint32_t first_after(const struct span *all, struct span_row *row, int64_t time_ns)
{
    uint32_t low = row->first;
    uint32_t high = row->end;
    if (row->last_found > low && all[row->last_found - 1].time.start_ns <= time_ns)
        low = row->last_found;
    if (high - low > NEARBY_SPANS && all[low + NEARBY_SPANS].time.start_ns > time_ns)
        high = low + NEARBY_SPANS;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (all[middle].time.start_ns > time_ns)
            high = middle;
        else
            low = middle + 1;
    }
    return row->last_found = low;
}

uint32_t span_list_at(struct span_list *spans, uint32_t row, int64_t time_ns,
                      struct interval *stretch)
{
    *stretch = ALL_TIME;
    if (row == NO_ROW)
        return NO_SPAN;
    const struct span *all = spans->all.items;
    struct span_row *own = &spans->rows.all.items[row];
    if (time_ns >= own->last_stretch.start_ns && time_ns < own->last_stretch.end_ns) {
        *stretch = own->last_stretch;
        return own->last_span;
    }
    uint32_t next = first_after(all, own, time_ns);
    int64_t start_ns = INT64_MIN;
    int64_t end_ns = next < own->end ? all[next].time.start_ns : INT64_MAX;
    uint32_t found = next > own->first ? next - 1 : NO_SPAN;
    for (; found != NO_SPAN && all[found].time.end_ns <= time_ns; found = spans->parents[found])
        start_ns = MAX(start_ns, all[found].time.end_ns);
    if (found != NO_SPAN) {
        start_ns = MAX(start_ns, all[found].time.start_ns);
        end_ns = MIN(end_ns, all[found].time.end_ns);
    }
    own->last_stretch.start_ns = stretch->start_ns = start_ns;
    own->last_stretch.end_ns = stretch->end_ns = end_ns;
    return own->last_span = found;
}

void span_list_free(struct span_list *spans)
{
    free(spans->all.items);
    free(spans->parents);
    row_table_free(&spans->rows);
    *spans = (struct span_list){0};
}
