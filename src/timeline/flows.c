#include "timeline/flows.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { TABLE_SIZE = 1 << 18 };

/* Values mostly count up, and so take neighbouring places and evict only the oldest. */
static size_t place_of(const struct flow_point *point)
{
    return (hash_text(point->name) + point->value + (point->value >> 32) * 0x9e3779b1) % TABLE_SIZE;
}

static void remember(struct flow_point **table, struct emitter *emitter,
                     const struct flow_point *point)
{
    if (!*table)
        *table = zeroed_pages(TABLE_SIZE * sizeof *point);
    if (*table)
        (*table)[place_of(point)] = *point;
    else
        emitter_fail(emitter, -ENOMEM);
}

static bool are_a_pair(const struct flow_point *start, const struct flow_point *end)
{
    return start->name.bytes == end->name.bytes && start->value == end->value &&
           start->time_ns < end->time_ns;
}

static struct flow_point *find_start(const struct flows *flows, const struct flow_point *end)
{
    struct flow_point *start = flows->starts ? &flows->starts[place_of(end)] : NULL;
    return start && are_a_pair(start, end) ? start : NULL;
}

static void send_point(struct emitter *emitter, enum trace_event_kind kind, int64_t id,
                       const struct flow_point *point)
{
    emitter_send_as_placed(emitter, &(struct trace_event){.kind = kind,
                                                          .category = point->name,
                                                          .name = point->name,
                                                          .pid = point->pid,
                                                          .tid = point->tid,
                                                          .start_ns = point->time_ns,
                                                          .id = id});
}

static void send_flow(struct flows *flows, struct emitter *emitter, const struct flow_point *start,
                      const struct flow_point *end)
{
    flows->last_id++;
    send_point(emitter, EVENT_FLOW_START, flows->last_id, start);
    send_point(emitter, EVENT_FLOW_END, flows->last_id, end);
}

static void join(struct flows *flows, struct emitter *emitter, const struct flow_point *end)
{
    struct flow_point *start = find_start(flows, end);
    if (start) {
        send_flow(flows, emitter, start, end);
        start->name.bytes = NULL;
    } else {
        remember(&flows->early_ends, emitter, end);
    }
}

void flows_add_start(struct flows *flows, struct emitter *emitter, const struct flow_point *start)
{
    struct flow_point *end = flows->early_ends ? &flows->early_ends[place_of(start)] : NULL;
    if (end && are_a_pair(start, end)) {
        send_flow(flows, emitter, start, end);
        end->name.bytes = NULL;
    } else {
        remember(&flows->starts, emitter, start);
    }
}

void flows_add_end(struct flows *flows, struct emitter *emitter, const struct flow_point *end)
{
    const struct flow_point *start = find_start(flows, end);
    if (start && start->pid == end->pid && start->tid == end->tid) {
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
        if (at < flows->due_count)
            join(flows, emitter, &ends[at]);
        else
            ends[left++] = ends[at];
    }
    flows->due_count = flows->waiting_ends.count = left;
}

void flows_free(struct flows *flows)
{
    if (flows->starts)
        munmap(flows->starts, TABLE_SIZE * sizeof *flows->starts);
    if (flows->early_ends)
        munmap(flows->early_ends, TABLE_SIZE * sizeof *flows->early_ends);
    free(flows->waiting_ends.items);
}
