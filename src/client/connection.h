/* The client's side of a connection to one process. */
#pragma once

#include "protocol/line_stream.h"
#include "protocol/protocol.h"

/* How long a process may take to answer. It does so from memory, so this is for one that is
 * stopped. */
#define ANSWER_PATIENCE_NS (3 * SECOND)

/* Each returns 0 or a negative errno; -EPIPE if the process has gone. */
int client_send(struct link *link, const struct command *command, struct fault *fault);
/* -ETIMEDOUT at the monotonic deadline. With one that has passed, it only takes what has arrived.
 */
int client_receive(struct link *link, struct answer *answer, int64_t deadline_ns,
                   struct fault *fault);
void client_close(struct link *link);
