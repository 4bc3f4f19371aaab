/* Lines over a non-blocking socket. */
#pragma once

#include "base/buffer.h"

#define LINK_MAX_LINE (256 * KIB)

/* Set the descriptor and zero the rest. */
struct link {
    int fd;
    struct buffer incoming;
    size_t taken; /* bytes at its start that link_next_line has given out */
    struct buffer outgoing;
};

/* Reads what has arrived. 0, -EPIPE at the end of the stream, -EMSGSIZE or another negative errno.
 */
int link_receive(struct link *link);
/* The line lasts until the next call on the link. */
bool link_next_line(struct link *link, struct text *line);
/* Waits for one until the monotonic deadline. 0, -ETIMEDOUT, or as link_receive. */
int link_await_line(struct link *link, struct text *line, int64_t deadline_ns);
/* Up to that many of the bytes that have been read, lines or not. */
struct text link_take_bytes(struct link *link, size_t most);
/* Sends all of `outgoing`. -ETIMEDOUT if the socket takes nothing for that long. */
int link_flush(struct link *link, int64_t patience_ns);
/* Sends as much of `outgoing` as the socket takes. 0 or a negative errno. */
int link_send(struct link *link);
/* Leaves the descriptor open. */
void link_free(struct link *link);
