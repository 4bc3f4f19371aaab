#include "timeline/emitter.h"

/* Above every thread id that Linux gives. */
#define FIRST_MADE_TID 5000000

enum { MAX_TRIES = 64 };

void emitter_fail(struct emitter *emitter, int error)
{
    if (emitter->error == 0)
        emitter->error = error;
}

void emitter_send_as_placed(struct emitter *emitter, const struct trace_event *event)
{
    if (emitter->error == 0)
        emitter->error = emitter->consumer->event(emitter->consumer, event);
}

void emitter_send(struct emitter *emitter, struct trace_event *event)
{
    event->pid = emitter->pid;
    emitter_send_as_placed(emitter, event);
}

void emitter_name_row(struct emitter *emitter, int64_t tid, struct text title)
{
    emitter_send(emitter, &(struct trace_event){.kind = EVENT_ROW_NAME, .tid = tid, .name = title});
}

int64_t emitter_add_row(struct emitter *emitter, struct text title)
{
    int64_t tid = FIRST_MADE_TID + emitter->made_rows++;
    emitter_name_row(emitter, tid, title);
    return tid;
}

static bool fits(const struct lane *lane, int64_t start_ns, int64_t end_ns)
{
    bool follows = start_ns >= lane->end_ns + TIME_GAP_NS;
    bool encloses =
        start_ns <= lane->start_ns - TIME_GAP_NS && end_ns >= lane->end_ns + TIME_GAP_NS;
    return follows || encloses;
}

/* The first rows are preferred, and the others take turns: trying all would make many overlapping
 * spans quadratic. Gives the count if none fits. */
static size_t find_lane(lane_group *lanes, int64_t start_ns, int64_t end_ns)
{
    size_t preferred = MIN(lanes->count, MAX_TRIES);
    size_t others = lanes->count - preferred;
    for (size_t at = 0; at < preferred; at++)
        if (fits(&lanes->items[at], start_ns, end_ns))
            return at;
    for (size_t tries = 0; tries < MIN(others, MAX_TRIES); tries++) {
        size_t at = preferred + lanes->turn;
        lanes->turn = lanes->turn + 1 < others ? lanes->turn + 1 : 0;
        if (fits(&lanes->items[at], start_ns, end_ns))
            return at;
    }
    return lanes->count;
}

void emitter_send_on_lane(struct emitter *emitter, lane_group *lanes, struct text title,
                          struct trace_event *span)
{
    int64_t end_ns = span->start_ns + span->duration_ns;
    size_t at = find_lane(lanes, span->start_ns, end_ns);
    if (at == lanes->count) {
        if (!ARRAY_PUSH(lanes)) {
            emitter_fail(emitter, -ENOMEM);
            return;
        }
        lanes->items[at] = (struct lane){emitter_add_row(emitter, title), span->start_ns, end_ns};
    }
    struct lane *lane = &lanes->items[at];
    lane->start_ns = MIN(lane->start_ns, span->start_ns);
    lane->end_ns = end_ns;
    span->tid = lane->tid;
    emitter_send(emitter, span);
}
