#include "timeline/flows.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { TABLE_SIZE = 1 << 18 };

/* Values mostly count up, and so take neighbouring places and evict only the oldest. */
static struct flow_point *place_of(const struct flows *flows, uint64_t value)
{
    return &flows->starts[(value + (value >> 32) * 0x9e3779b1) % TABLE_SIZE];
}

static struct flow_point *find_start(const struct flows *flows, const struct flow_point *end)
{
    struct flow_point *start = flows->starts ? place_of(flows, end->value) : NULL;
    return start && start->name.bytes == end->name.bytes && start->value == end->value &&
                   start->time_ns < end->time_ns
               ? start
               : NULL;
}

static void send_point(struct emitter *emitter, enum trace_event_kind kind, int64_t id,
                       const struct flow_point *point)
{
    emitter_send(emitter, &(struct trace_event){.kind = kind,
                                                .category = point->name,
                                                .name = point->name,
                                                .tid = point->tid,
                                                .start_ns = point->time_ns,
                                                .id = id});
}

static void join(struct flows *flows, struct emitter *emitter, const struct flow_point *end)
{
    struct flow_point *start = find_start(flows, end);
    if (!start)
        return;
    flows->last_id++;
    send_point(emitter, EVENT_FLOW_START, flows->last_id, start);
    send_point(emitter, EVENT_FLOW_END, flows->last_id, end);
    start->name.bytes = NULL;
}

void flows_add_start(struct flows *flows, struct emitter *emitter, const struct flow_point *start)
{
    if (!flows->starts)
        flows->starts = zeroed_pages(TABLE_SIZE * sizeof *flows->starts);
    if (flows->starts)
        *place_of(flows, start->value) = *start;
    else
        emitter_fail(emitter, -ENOMEM);
}

void flows_add_end(struct flows *flows, struct emitter *emitter, const struct flow_point *end)
{
    const struct flow_point *start = find_start(flows, end);
    if (start && start->tid == end->tid) {
        join(flows, emitter, end);
        return;
    }
    struct flow_point *waiting = ARRAY_PUSH(&flows->waiting_ends);
    if (waiting)
        *waiting = *end;
    else
        emitter_fail(emitter, -ENOMEM);
}

void flows_next_round(struct flows *flows, struct emitter *emitter)
{
    struct flow_point *ends = flows->waiting_ends.items;
    size_t left = 0;
    for (size_t at = 0; at < flows->waiting_ends.count; at++) {
        if (at < flows->ripe_count)
            join(flows, emitter, &ends[at]);
        else
            ends[left++] = ends[at];
    }
    flows->ripe_count = flows->waiting_ends.count = left;
}

void flows_free(struct flows *flows)
{
    if (flows->starts)
        munmap(flows->starts, TABLE_SIZE * sizeof *flows->starts);
    free(flows->waiting_ends.items);
}
