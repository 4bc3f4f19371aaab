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

int link_receive(struct link *link)
{
    struct buffer *incoming = &link->incoming;
    drop_front(incoming, link->taken);
    link->taken = 0;
    if (!buffer_reserve(incoming, READ_SIZE))
        return -ENOMEM;
    ssize_t got = recv(link->fd, incoming->bytes + incoming->length, READ_SIZE, 0);
    if (got <= 0)
        return got == 0 ? -EPIPE : errno == EAGAIN || errno == EINTR ? 0 : -errno;
    incoming->length += (size_t)got;
    return incoming->length > LINK_MAX_LINE && !memchr(incoming->bytes, '\n', LINK_MAX_LINE)
               ? -EMSGSIZE
               : 0;
}

bool link_next_line(struct link *link, struct text *line)
{
    struct text rest = buffer_text(&link->incoming);
    const char *start = rest.bytes + link->taken;
    const char *end = memchr(start, '\n', rest.length - link->taken);
    if (!end)
        return false;
    *line = (struct text){start, (size_t)(end - start)};
    link->taken += line->length + 1;
    return true;
}

int link_send(struct link *link)
{
    if (link->outgoing.failed)
        return -ENOMEM;
    if (link->outgoing.length == 0)
        return 0;
    ssize_t sent = send(link->fd, link->outgoing.bytes, link->outgoing.length, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -errno;
    drop_front(&link->outgoing, (size_t)sent);
    return 0;
}

/* False at the deadline. */
static bool await(const struct link *link, short events, int64_t deadline_ns)
{
    int64_t left_ms = (MAX(deadline_ns - monotonic_ns(), 0) + MILLISECOND - 1) / MILLISECOND;
    return poll(&(struct pollfd){link->fd, events, 0}, 1, (int)MIN(left_ms, INT_MAX)) != 0;
}

int link_await_line(struct link *link, struct text *line, int64_t deadline_ns)
{
    int err = link->fd < 0 ? -EPIPE : 0;
    while (err == 0 && !link_next_line(link, line))
        err = await(link, POLLIN, deadline_ns) ? link_receive(link) : -ETIMEDOUT;
    return err;
}

struct text link_take_bytes(struct link *link, size_t most)
{
    struct text rest = buffer_text(&link->incoming);
    struct text bytes = {rest.bytes + link->taken, MIN(rest.length - link->taken, most)};
    link->taken += bytes.length;
    return bytes;
}

int link_flush(struct link *link, int64_t patience_ns)
{
    int err;
    while ((err = link_send(link)) == 0 && link->outgoing.length > 0)
        if (!await(link, POLLOUT, monotonic_ns() + patience_ns))
            return -ETIMEDOUT;
    return err;
}

void link_free(struct link *link)
{
    buffer_free(&link->incoming);
    buffer_free(&link->outgoing);
}
