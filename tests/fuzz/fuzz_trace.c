/* A JSON trace, plain or gzipped, through to its summary; and into sound JSON with all its events.
 * Workers that parse ahead change nothing of it. */
#include "checks.h"

#include <sys/mman.h>
#include <unistd.h>

#include "../c/transcript.h"
#include "readers/json_reader.h"
#include "writers/json_writer.h"

struct copy {
    struct event_consumer sink; /* first, so that the sink is the copy */
    struct json_writer writer;
    size_t timed_events;
};

static int write_begin(struct event_consumer *sink, const struct trace_info *info)
{
    return json_writer_begin(&((struct copy *)sink)->writer, info);
}

static int count_event(struct event_consumer *sink, const struct trace_event *event)
{
    CHECK(event->duration_ns >= 0);
    ((struct copy *)sink)->timed_events += event->kind <= EVENT_FLOW_END;
    return 0;
}

static int write_event(struct event_consumer *sink, const struct trace_event *event)
{
    count_event(sink, event);
    return json_writer_event(&((struct copy *)sink)->writer, event);
}

static int read_into(struct event_consumer *sink, int fd, struct trace_info *info)
{
    struct error error = {0};
    int err = json_read(fd, "input", sink, info, &error);
    CHECK(err == error.code && (err == 0 || err == -EBADMSG));
    return err;
}

static void check_copy(int fd)
{
    struct trace_info info;
    struct outfile file = {.path = "copy.json", .own = own_fd_adopt(file_holding(TEXT("")))};
    struct copy copy = {.sink = {.begin = write_begin, .event = write_event}, .writer.file = &file};
    struct copy counted = {.sink.event = count_event};
    if (read_into(&copy.sink, fd, &info) == 0) {
        CHECK(json_writer_end(&copy.writer) == 0);
        size_t size = (size_t)lseek(file.own.fd, 0, SEEK_END);
        char *written = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file.own.fd, 0);
        CHECK(written != MAP_FAILED);
        check_json((struct text){written, size});
        munmap(written, size);
        /* One pass finds what two do. */
        CHECK(read_into(&counted.sink, fd, &info) != 0 ||
              counted.timed_events == copy.timed_events);
    }
    json_writer_free(&copy.writer);
    own_fd_close(&file.own);
}

static void check_threads(int fd, size_t size)
{
    struct json_read_options options = {256 << size % 3, .parses_all_ahead = true};
    struct event_consumer wishes = {.ignores_flows = size % 2, .max_threads = 1};
    struct buffer alone = transcript_of(fd, options, wishes, 0);
    wishes.max_threads = 2;
    struct buffer shared = transcript_of(fd, options, wishes, 0);
    CHECK(text_equals(buffer_text(&alone), buffer_text(&shared)));
    buffer_free(&alone);
    buffer_free(&shared);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = file_holding(input_text(data, size));
    struct summary summary;
    struct trace_info info;
    summary_init_for_job(&summary, (struct model_options){.views = (1U << VIEWS) - 1});
    read_into(&summary.sink, fd, &info);
    check_summary(&summary, &info);
    check_copy(fd);
    check_threads(fd, size);
    close(fd);
    return 0;
}
