#include "readers/xspace_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "model/outcome.h"
#include "model/report.h"
#include "readers/xspace_steps.h"
#include "xspace/reader.h"

struct relay {
    struct event_consumer consumer; /* first, so that the consumer is the relay */
    struct event_consumer *output;  /* NULL while it only looks */
    bool needs_steps;
    struct xspace_steps steps;
    int64_t events;
    int64_t earliest_ns;
};

static int pass_event(struct event_consumer *consumer, const struct trace_event *event)
{
    struct relay *relay = (struct relay *)consumer;
    if (event->kind <= EVENT_INSTANT) {
        relay->events++;
        relay->earliest_ns = MIN(relay->earliest_ns, event->start_ns);
    }
    if (!relay->output)
        return 0;
    int err = relay->needs_steps ? xspace_steps_add(&relay->steps, event) : 0;
    return err ? err : relay->output->event(relay->output, event);
}

static int pass_piece(struct event_consumer *consumer, const struct xplane_piece *piece)
{
    struct event_consumer *output = ((struct relay *)consumer)->output;
    return output->piece(output, piece);
}

static int pass_progress(struct event_consumer *consumer, double fraction)
{
    struct event_consumer *output = ((struct relay *)consumer)->output;
    return output && output->progress ? output->progress(output, fraction) : 0;
}

/* Says what is known once all events have been seen. */
static int judge(const struct xspace_reader *reader, const struct relay *relay, const char *path,
                 struct trace_info *info, struct error *error)
{
    const struct proto_file *file = &reader->file;
    if (reader->planes == 0 && !file->damage)
        return error_set(error, -EBADMSG, "%s is not an XSpace: it has no planes", path);
    if (file->damage && relay->events == 0)
        return error_set(error, -EBADMSG, "%s%s: byte %" PRId64 ": %s%s", path,
                         reader->planes == 0 ? " is not an XSpace" : "", file->damage_at,
                         file->damage, reader->planes == 0 ? "" : ", and no event is whole");
    info->start_ns = MIN(reader->start_ns > 0 ? reader->start_ns : NEVER, relay->earliest_ns);
    info->start_ns = info->start_ns == NEVER ? 0 : MAX(info->start_ns, 0);
    if (file->damage)
        snprintf(info->warning, sizeof info->warning,
                 "byte %" PRId64 ": %s; the events that are whole were read", file->damage_at,
                 file->damage);
    else if (reader->complaint[0])
        snprintf(info->warning, sizeof info->warning, "XLA says: %s", reader->complaint);
    if (file->damage && info->report.outcome == SIDETRACE_OUTCOME_COMPLETE)
        report_settle_as(&info->report, REASON_CUT_FILE, SIDETRACE_STAGE_WRITE, "");
    return 0;
}

static int read_passes(struct xspace_reader *reader, struct relay *relay, const char *path,
                       struct event_consumer *consumer, struct trace_info *info,
                       struct error *error)
{
    int err = consumer->begin ? xspace_read_events(reader, &relay->consumer) : 0;
    if (err == 0 && consumer->begin) {
        if (judge(reader, relay, path, info, error) != 0)
            return error->code;
        err = consumer->begin(consumer, info);
    }
    relay->output = consumer;
    relay->consumer.piece = consumer->piece ? pass_piece : NULL;
    if (err == 0)
        err = xspace_read_events(reader, &relay->consumer);
    if (err == 0)
        err = xspace_steps_send(&relay->steps, reader->pid, consumer);
    return err ? error_system(error, err, "cannot read %s", path)
               : judge(reader, relay, path, info, error);
}

int xspace_file_read(int fd, const char *path, struct event_consumer *consumer,
                     struct trace_info *info, struct error *error)
{
    struct xspace_reader reader = {.file = {fd, .length = lseek(fd, 0, SEEK_END)}};
    if (reader.file.length < 0)
        return error_set(error, -ESPIPE, "%s is a pipe; save it to a file first", path);
    *info = (struct trace_info){0};
    report_init(&info->report);
    xspace_read_info(&reader, info);
    if (info->report.pid <= 0)
        info->report.pid = SPARE_PID_OFFSET - 1; /* no device's, and no real process's */
    reader.pid = info->report.pid;
    struct relay relay = {{.event = pass_event, .progress = pass_progress},
                          .needs_steps = !reader.is_by_sidetrace,
                          .earliest_ns = NEVER};
    int err = read_passes(&reader, &relay, path, consumer, info, error);
    xspace_steps_free(&relay.steps);
    proto_file_free(&reader.file);
    return err;
}
