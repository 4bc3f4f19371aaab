#include "protocol/line_stream.h"

#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

enum { READ_SIZE = 16 * KIB };

static void drop_front(struct buffer *buffer, size_t length)
{
    buffer->length -= length;
    if (length > 0)
        memmove(buffer->bytes, buffer->bytes + length, buffer->length);
}

int line_stream_receive(struct line_stream *stream)
{
    struct buffer *incoming = &stream->incoming;
    drop_front(incoming, stream->taken);
    stream->taken = 0;
    if (!buffer_reserve(incoming, READ_SIZE))
        return -ENOMEM;
    ssize_t got = recv(stream->fd, incoming->bytes + incoming->length, READ_SIZE, 0);
    if (got <= 0)
        return got == 0 ? -EPIPE : errno == EAGAIN || errno == EINTR ? 0 : -errno;
    incoming->length += (size_t)got;
    return incoming->length > MAX_LINE_LENGTH && !memchr(incoming->bytes, '\n', MAX_LINE_LENGTH)
               ? -EMSGSIZE
               : 0;
}

bool line_stream_next_line(struct line_stream *stream, struct text *line)
{
    struct text rest = buffer_text(&stream->incoming);
    const char *start = rest.bytes + stream->taken;
    const char *end = memchr(start, '\n', rest.length - stream->taken);
    if (!end)
        return false;
    *line = (struct text){start, (size_t)(end - start)};
    stream->taken += line->length + 1;
    return true;
}

int line_stream_send(struct line_stream *stream)
{
    if (stream->outgoing.failed)
        return -ENOMEM;
    if (stream->outgoing.length == 0)
        return 0;
    ssize_t sent = send(stream->fd, stream->outgoing.bytes, stream->outgoing.length, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -errno;
    drop_front(&stream->outgoing, (size_t)sent);
    return 0;
}

/* False at the deadline. */
static bool await(const struct line_stream *stream, short events, int64_t deadline_ns)
{
    int64_t left_ms = (MAX(deadline_ns - monotonic_ns(), 0) + MILLISECOND - 1) / MILLISECOND;
    return poll(&(struct pollfd){stream->fd, events, 0}, 1, (int)MIN(left_ms, INT_MAX)) != 0;
}

int line_stream_await_line(struct line_stream *stream, struct text *line, int64_t deadline_ns)
{
    int err = stream->fd < 0 ? -EPIPE : 0;
    while (err == 0 && !line_stream_next_line(stream, line))
        err = await(stream, POLLIN, deadline_ns) ? line_stream_receive(stream) : -ETIMEDOUT;
    return err;
}

struct text line_stream_take_bytes(struct line_stream *stream, size_t most)
{
    struct text rest = buffer_text(&stream->incoming);
    struct text bytes = {rest.bytes + stream->taken, MIN(rest.length - stream->taken, most)};
    stream->taken += bytes.length;
    return bytes;
}

int line_stream_flush(struct line_stream *stream, int64_t timeout_ns)
{
    int err;
    while ((err = line_stream_send(stream)) == 0 && stream->outgoing.length > 0)
        if (!await(stream, POLLOUT, monotonic_ns() + timeout_ns))
            return -ETIMEDOUT;
    return err;
}

void line_stream_free(struct line_stream *stream)
{
    buffer_free(&stream->incoming);
    buffer_free(&stream->outgoing);
}
