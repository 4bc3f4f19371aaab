#include "timeline/attachment.h"

#include "journal/format.h"

struct survey {
    struct event_consumer consumer; /* first, so that the consumer is the survey */
    struct attachment *attachment;
    struct event_consumer *progress;
};

bool attachment_add_block(struct attachment *attachment, int fd, int64_t payload_offset,
                          size_t length)
{
    struct proto_file *file = &attachment->reader.file;
    if (file->length == 0)
        *file = (struct proto_file){fd, payload_offset, .run = XSPACE_BLOCK_SIZE,
                                    .gap = sizeof(struct block_header)};
    if (file->length % file->run != 0 || length > XSPACE_BLOCK_SIZE ||
        payload_offset != file->start + file->length / file->run * (file->run + file->gap))
        return false;
    file->length += (int64_t)length;
    return true;
}

static int note_event(struct event_consumer *consumer, const struct trace_event *event)
{
    return xspace_window_survey(&((struct survey *)consumer)->attachment->window, event);
}

static int count_event(struct event_consumer *consumer, const struct trace_event *event)
{
    ((struct survey *)consumer)->attachment->events += trace_event_is_counted(event);
    return 0;
}

static int note_progress(struct event_consumer *consumer, double fraction)
{
    (void)fraction;
    struct event_consumer *progress = ((struct survey *)consumer)->progress;
    return progress->progress ? progress->progress(progress, 0) : 0;
}

int attachment_survey(struct attachment *attachment, int64_t pid, struct work_window window,
                      struct event_consumer *progress)
{
    struct xspace_reader *reader = &attachment->reader;
    if (reader->file.length == 0)
        return 0;
    struct survey survey = {{.event = note_event, .progress = note_progress}, attachment, progress};
    xspace_read_info(reader, &(struct trace_info){0});
    reader->pid = pid;
    attachment->window.program = window;
    int err = xspace_read_events(reader, &survey.consumer);
    if (err == 0)
        err = xspace_window_settle(&attachment->window);
    reader->window = &attachment->window;
    survey.consumer.event = count_event;
    return err ? err : xspace_read_events(reader, &survey.consumer);
}

int attachment_send(struct attachment *attachment, struct event_consumer *consumer)
{
    return xspace_read_events(&attachment->reader, consumer);
}

void attachment_free(struct attachment *attachment)
{
    xspace_window_free(&attachment->window);
    proto_file_free(&attachment->reader.file);
}
