/* Lines over a non-blocking socket. */
#pragma once

#include "base/buffer.h"

#define MAX_LINE_LENGTH (256 * KIB)

/* Set the descriptor and zero the rest. */
struct line_stream {
    int fd;
    struct buffer incoming;
    size_t taken; /* bytes at its start that line_stream_next_line has given out */
    struct buffer outgoing;
};

/* Reads what has arrived. 0, -EPIPE at the end of the stream, -EMSGSIZE or another negative errno.
 */
int line_stream_receive(struct line_stream *stream);
/* The line lasts until the next call on the stream. */
bool line_stream_next_line(struct line_stream *stream, struct text *line);
/* Waits for one until the monotonic deadline. 0, -ETIMEDOUT, or as line_stream_receive. */
int line_stream_await_line(struct line_stream *stream, struct text *line, int64_t deadline_ns);
/* Up to that many of the bytes that have been read, lines or not. */
struct text line_stream_take_bytes(struct line_stream *stream, size_t most);
/* Sends all of `outgoing`. -ETIMEDOUT if the socket takes nothing for that long. */
int line_stream_flush(struct line_stream *stream, int64_t timeout_ns);
/* Sends as much of `outgoing` as the socket takes. 0 or a negative errno. */
int line_stream_send(struct line_stream *stream);
/* Leaves the descriptor open. */
void line_stream_free(struct line_stream *stream);
