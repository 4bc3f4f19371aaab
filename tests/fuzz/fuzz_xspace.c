/* An XSpace, through to its summary and into another XSpace; and cut to a window, as in a journal.
 */
#include "checks.h"

#include <stdlib.h>
#include <unistd.h>

#include "readers/xspace_file.h"
#include "timeline/attachment.h"
#include "writers/writer.h"

struct copy {
    struct event_consumer sink; /* first, so that the sink is the copy */
    void *writer;
    struct outfile file;
    int64_t events;
};

static int write_begin(struct event_consumer *sink, const struct trace_info *info)
{
    struct copy *copy = (struct copy *)sink;
    return xspace_format.begin(copy->writer, &copy->file, info);
}

static int write_event(struct event_consumer *sink, const struct trace_event *event)
{
    return xspace_format.event(((struct copy *)sink)->writer, event);
}

static int write_piece(struct event_consumer *sink, const struct xplane_piece *piece)
{
    return xspace_format.piece(((struct copy *)sink)->writer, piece);
}

static int count_event(struct event_consumer *sink, const struct trace_event *event)
{
    CHECK(event->duration_ns >= 0);
    ((struct copy *)sink)->events += trace_event_is_counted(event);
    return 0;
}

static int read_into(struct event_consumer *sink, int fd, struct trace_info *info)
{
    struct error error = {0};
    int err = xspace_file_read(fd, "input", sink, info, &error);
    CHECK(err == error.code && (err == 0 || err == -EBADMSG));
    return err;
}

static void check_copy(int fd)
{
    struct trace_info info;
    struct copy copy = {
        {.begin = write_begin, .event = write_event, .piece = write_piece},
        calloc(1, xspace_format.state_size),
        .file = {.path = "copy.xplane.pb", .own = own_fd_adopt(file_holding(TEXT("")))}};
    if (read_into(&copy.sink, fd, &info) == 0) {
        CHECK(xspace_format.end(copy.writer, &copy.sink) == 0);
        struct copy counted = {.sink.event = count_event};
        read_into(&counted.sink, copy.file.own.fd, &info);
    }
    xspace_format.free(copy.writer);
    free(copy.writer);
    own_fd_close(&copy.file.own);
}

static void check_window(int fd, size_t size, struct interval extent)
{
    struct attachment attachment = {0};
    struct copy counted = {.sink.event = count_event};
    struct work_window window = {extent.start_ns + interval_length(extent) / 4,
                                 extent.end_ns - interval_length(extent) / 4, size % 2};
    if (attachment_add_block(&attachment, fd, 0, size)) {
        CHECK(attachment_survey(&attachment, 1, window, &counted.sink) == 0);
        CHECK(attachment_send(&attachment, &counted.sink) == 0);
        CHECK(counted.events == attachment.events); /* which the report gives beforehand */
    }
    attachment_free(&attachment);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = file_holding(input_text(data, size));
    struct summary summary;
    struct trace_info info;
    summary_init(&summary);
    read_into(&summary.sink, fd, &info);
    if (summary.extent.start_ns <= summary.extent.end_ns)
        check_window(fd, size, summary.extent);
    check_summary(&summary, &info);
    check_copy(fd);
    close(fd);
    return 0;
}
