#include "client/connection.h"

#include <sys/socket.h>
#include <unistd.h>

static int explain(int err, struct error *error)
{
    if (err == -ETIMEDOUT)
        return error_set(error, err, "it does not answer; is it stopped?");
    if (err == -EPIPE || err == -ECONNRESET)
        return error_set(error, -EPIPE, "it has exited");
    return err ? error_system(error, err, "the connection failed") : 0;
}

int client_send(struct line_stream *stream, const struct command *command, struct error *error)
{
    command_encode(&stream->outgoing, command);
    return explain(line_stream_flush(stream, ANSWER_TIMEOUT_NS), error);
}

int client_receive(struct line_stream *stream, struct answer *answer, int64_t deadline_ns,
                   struct error *error)
{
    struct text line;
    int err = line_stream_await_line(stream, &line, deadline_ns);
    return err ? explain(err, error) : answer_decode(line, answer, error);
}

void client_close(struct line_stream *stream)
{
    if (stream->fd >= 0) {
        shutdown(stream->fd, SHUT_RDWR); /* the child of a fork may hold it too */
        close(stream->fd);
    }
    stream->fd = -1;
    line_stream_free(stream);
    stream->taken = 0;
}
