#include "client/connection.h"

#include <sys/socket.h>
#include <unistd.h>

static int explain(int err, struct fault *fault)
{
    if (err == -ETIMEDOUT)
        return fault_set(fault, err, "it does not answer; is it stopped?");
    if (err == -EPIPE || err == -ECONNRESET)
        return fault_set(fault, -EPIPE, "it has exited");
    return err ? fault_system(fault, err, "the connection failed") : 0;
}

int client_send(struct link *link, const struct command *command, struct fault *fault)
{
    command_encode(&link->outgoing, command);
    return explain(link_flush(link, ANSWER_PATIENCE_NS), fault);
}

int client_receive(struct link *link, struct answer *answer, int64_t deadline_ns,
                   struct fault *fault)
{
    struct text line;
    int err = link_await_line(link, &line, deadline_ns);
    return err ? explain(err, fault) : answer_decode(line, answer, fault);
}

void client_close(struct link *link)
{
    if (link->fd >= 0) {
        shutdown(link->fd, SHUT_RDWR); /* the child of a fork may hold it too */
        close(link->fd);
    }
    link->fd = -1;
    link_free(link);
    link->taken = 0;
}
