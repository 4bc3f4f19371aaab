/* The client's side of a connection to one process. */
#pragma once

#include "protocol/line_stream.h"
#include "protocol/protocol.h"

/* How long a process may take to answer. It does so from memory, so this is for one that is
 * stopped. */
#define ANSWER_TIMEOUT_NS (3 * SECOND)

/* Each returns 0 or a negative errno; -EPIPE if the process has gone. */
int client_send(struct line_stream *stream, const struct command *command, struct error *error);
/* -ETIMEDOUT at the monotonic deadline. With one that has passed, it only takes what has arrived.
 */
int client_receive(struct line_stream *stream, struct answer *answer, int64_t deadline_ns,
                   struct error *error);
void client_close(struct line_stream *stream);
