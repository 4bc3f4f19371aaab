/* Spans in any order, and how they nest on their rows. It holds 36 bytes for each. */
#pragma once

#include "analysis/intervals.h"
#include "base/map.h"

#define NO_SPAN UINT32_MAX
#define NO_ROW UINT32_MAX

struct span_row {
    int64_t pid;
    int64_t tid;
    unsigned layer; /* spans of different layers are never inside each other */
    /* Set by span_list_nest: the positions of its spans. */
    uint32_t first;
    uint32_t end;
    /* span_list_at's last answer, and the span after it. */
    struct interval last_stretch;
    uint32_t last_span;
    uint32_t last_found;
};

/* A zeroed one is empty. */
struct row_table {
    ARRAY(struct span_row) all;
    struct map positions; /* from a hash of a row to its position plus one */
};

/* NO_ROW if there is none. */
uint32_t row_table_find(const struct row_table *rows, int64_t pid, int64_t tid, unsigned layer);
/* The same, but it adds the row. NO_ROW without memory. */
uint32_t row_table_take(struct row_table *rows, int64_t pid, int64_t tid, unsigned layer);
void row_table_free(struct row_table *rows);

struct span {
    struct interval time;
    uint32_t label; /* the caller's */
    uint32_t row : 29;
    uint32_t level : 2; /* of spans with equal times, the lower is the outer; then the lower link */
    uint32_t has_self_time : 1; /* its reader knew it */
    int64_t link;               /* a number that ties it to other spans, or 0 */
};

/* A zeroed one is empty. */
struct span_list {
    ARRAY(struct span) all;
    struct row_table rows;
    uint32_t *parents; /* set by span_list_nest; NO_SPAN for none */
};

/* Sets its row. 0 or -ENOMEM. */
static inline int span_list_add(struct span_list *spans, struct span span, int64_t pid, int64_t tid,
                                unsigned layer)
{
    uint32_t row = row_table_take(&spans->rows, pid, tid, layer);
    struct span *added =
        row != NO_ROW && spans->all.count < NO_SPAN ? ARRAY_PUSH(&spans->all) : NULL;
    if (!added)
        return -ENOMEM;
    /* Field by field: a copy of the whole would wait for the stores that made it. */
    added->time.start_ns = span.time.start_ns;
    added->time.end_ns = span.time.end_ns;
    added->label = span.label;
    added->row = row;
    added->level = span.level;
    added->has_self_time = span.has_self_time;
    added->link = span.link;
    return 0;
}

/* Gets a span, the one directly around it or NULL, and how much of that one it covers. */
typedef void span_visitor(void *context, const struct span *parent, const struct span *child,
                          int64_t covered_ns);

/* Orders them by row and time, parents first, and visits each. None may be added afterwards. 0 or
 * -ENOMEM. */
int span_list_nest(struct span_list *spans, span_visitor *visit, void *context);
/* The innermost span of a row at that time, or NO_SPAN. `stretch` gets the time around it in which
 * no span of the row begins or ends. Times that rise a little from call to call are fastest. */
uint32_t span_list_at(struct span_list *spans, uint32_t row, int64_t time_ns,
                      struct interval *stretch);
/* Leaves it empty. */
void span_list_free(struct span_list *spans);

static inline const struct span_row *span_list_row(const struct span_list *spans, uint32_t span)
{
    return &spans->rows.all.items[spans->all.items[span].row];
}
