/* Bytes that arrive on a socket in pieces of any size come out whole and in order, as lines or,
 * after a line that announces some, as plain bytes. The first byte gives the pieces' size. */
#include "checks.h"

#include <sys/socket.h>
#include <unistd.h>

#include "protocol/line_stream.h"

/* A line's length stands in for the size in a `file` answer. */
static void take_all(struct line_stream *stream, size_t *announced, struct buffer *taken)
{
    for (;;) {
        struct text bytes = line_stream_take_bytes(stream, *announced);
        buffer_add(taken, bytes.bytes, bytes.length);
        *announced -= bytes.length;
        struct text line;
        if (*announced > 0 || !line_stream_next_line(stream, &line))
            return;
        CHECK(!memchr(line.bytes, '\n', line.length));
        buffer_add(taken, line.bytes, line.length);
        buffer_add_string(taken, "\n");
        *announced = line.length > 0 && line.bytes[0] == '#' ? line.length : 0;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int ends[2];
    if (size == 0)
        return 0;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    struct line_stream sender = {.fd = ends[0]};
    struct line_stream receiver = {.fd = ends[1]};
    struct buffer taken = {0};
    size_t announced = 0;
    size_t piece = 1 + (size_t)data[0];
    for (size_t at = 0; at < size; at += piece) {
        buffer_add(&sender.outgoing, data + at, MIN(piece, size - at));
        CHECK(line_stream_flush(&sender, 0) == 0 && line_stream_receive(&receiver) == 0);
        take_all(&receiver, &announced, &taken);
    }
    close(sender.fd);
    CHECK(line_stream_receive(&receiver) == -EPIPE);
    struct text rest = line_stream_take_bytes(&receiver, SIZE_MAX);
    CHECK(!memchr(rest.bytes, '\n', rest.length));
    buffer_add(&taken, rest.bytes, rest.length);
    CHECK(text_equals(buffer_text(&taken), input_text(data, size)));
    close(receiver.fd);
    line_stream_free(&sender);
    line_stream_free(&receiver);
    buffer_free(&taken);
    return 0;
}
