#include "timeline/child_events.h"

#include "record/record.h"

static struct child_events *events_of(struct event_consumer *consumer)
{
    return (struct child_events *)((char *)consumer - offsetof(struct child_events, consumer));
}

static int pass(struct child_events *events, struct trace_event event)
{
    if (event.id != 0)
        event.id = (int64_t)((uint64_t)event.id + (uint64_t)events->id_offset);
    return events->parent ? events->parent->event(events->parent, &event) : 0;
}

static int name_process(struct event_consumer *consumer, const struct trace_info *info)
{
    return pass(events_of(consumer), (struct trace_event){.kind = EVENT_CHILD_NAME,
                                                          .name = text_of(info->process.name),
                                                          .pid = info->report.pid});
}

static bool is_inside(const struct child_events *events, const struct trace_event *event)
{
    return event->start_ns >= events->start_ns && event->start_ns <= events->end_ns;
}

/* A child records from before the window. A Python call or a sample that runs on into it says where
 * the child is. */
static struct trace_event clip_call(const struct child_events *events, struct trace_event event)
{
    int64_t early_ns = events->start_ns - event.start_ns;
    if (early_ns <= 0 || early_ns >= event.duration_ns ||
        !(text_is(event.category, "python_function") || text_is(event.category, SAMPLE_CATEGORY)))
        return event;
    event.start_ns = events->start_ns;
    event.duration_ns -= early_ns;
    event.self_ns = MIN(event.self_ns, event.duration_ns);
    event.is_clipped = event.arg_count == 0 || !text_is(event.args->key, RUNNING_KEY);
    return event;
}

static int filter(struct event_consumer *consumer, const struct trace_event *event)
{
    struct child_events *events = events_of(consumer);
    if (event->kind == EVENT_FLOW_START) { /* its end comes next, and its strings last until then */
        events->flow_start = *event;
        return 0;
    }
    if (event->kind == EVENT_FLOW_END) {
        if (!is_inside(events, &events->flow_start) || !is_inside(events, event))
            return 0;
        int err = pass(events, events->flow_start);
        return err ? err : pass(events, *event);
    }
    if (event->kind > EVENT_COUNTER)
        return pass(events, *event);
    struct trace_event clipped = clip_call(events, *event);
    if (!is_inside(events, &clipped) || text_is(event->category, "paused") ||
        text_starts(event->name, STEP_NAME_PREFIX))
        return 0;
    events->count += trace_event_is_counted(event);
    return pass(events, clipped);
}

struct event_consumer *child_events_sink(struct child_events *events)
{
    events->consumer = (struct event_consumer){.begin = name_process, .event = filter};
    return &events->consumer;
}
