#include "transcript.h"

#include "readers/json_reader.h"

struct scribe {
    struct event_consumer sink; /* first, so that the sink is the scribe */
    struct buffer out;
    size_t events_left;
};

static void add_text(struct buffer *out, struct text text)
{
    buffer_add(out, &text.length, sizeof text.length);
    buffer_add(out, text.bytes, text.length);
}

static int add_event(struct event_consumer *sink, const struct trace_event *event)
{
    struct scribe *scribe = (struct scribe *)sink;
    struct buffer *out = &scribe->out;
    const int64_t numbers[] = {event->kind,         event->pid,         event->tid,
                               event->start_ns,     event->duration_ns, event->self_ns,
                               event->id,           event->is_clipped,  event->is_unfinished,
                               event->flow_goes_on, event->is_in_piece, (int64_t)event->arg_count};
    buffer_add(out, numbers, sizeof numbers);
    add_text(out, event->category);
    add_text(out, event->name);
    for (size_t at = 0; at < event->arg_count; at++) {
        const struct trace_arg *arg = &event->args[at];
        add_text(out, arg->key);
        buffer_add_byte(out, (char)arg->type);
        if (arg->type == SIDETRACE_ARG_TEXT || arg->type == SIDETRACE_ARG_JSON)
            add_text(out, arg->text);
        else
            buffer_add(out, &arg->integer, sizeof arg->integer);
    }
    return --scribe->events_left == 0 ? -ECANCELED : 0;
}

struct buffer transcript_of(int fd, struct json_read_options options, struct event_consumer wishes,
                            size_t stop_at)
{
    struct scribe scribe = {wishes, .events_left = stop_at};
    scribe.sink.event = add_event;
    struct trace_info info;
    struct error error = {0};
    int err = json_read_with(&options, fd, "input", &scribe.sink, &info, &error);
    const int64_t numbers[] = {err, info.start_ns, info.report.pid, info.report.rank,
                               info.report.outcome};
    buffer_add(&scribe.out, numbers, sizeof numbers);
    buffer_printf(&scribe.out, "%s\n%s\n%s", info.process.name, info.warning, error.text);
    return scribe.out;
}
