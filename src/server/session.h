/* The job's side of one client's connection. Only the server's thread uses it. */
#pragma once

#include "base/own_fds.h"
#include "protocol/line_stream.h"
#include "protocol/protocol.h"
#include "server/stacks_task.h"

struct session {
    struct own_fd socket;
    struct line_stream stream;
    sidetrace_capture *capture; /* the one that this client asked for, until it is finished */
    struct stacks_task *stacks; /* while it runs, the client's later messages wait */
    bool has_asked;
    uint64_t sent_revision;
};

/* Takes what the client has sent, if `is_readable`, and sends what is due. False when it is over.
 */
bool session_serve(struct session *session, bool is_readable);
/* Tells the client why, as far as that is possible without waiting. */
void session_refuse(struct session *session, const char *reason, const char *message);
/* Closes the connection. A capture goes on, and the job then writes its trace. */
void session_end(struct session *session);
