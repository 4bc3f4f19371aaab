#include "flight/handoff.h"

#include <sys/socket.h>

#include "base/own_fds.h"
#include "protocol/sockets.h"

struct fd_message {
    struct msghdr message;
    struct iovec bytes;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void fd_message_init(struct fd_message *fd_message)
{
    *fd_message = (struct fd_message){.bytes = {&fd_message->byte, 1}};
    fd_message->message = (struct msghdr){.msg_iov = &fd_message->bytes,
                                          .msg_iovlen = 1,
                                          .msg_control = fd_message->control,
                                          .msg_controllen = sizeof fd_message->control};
}

bool handoff_is_sidecars(const char *name)
{
    return !strchr(name, '/') && (ends_with(name, ".flight") || ends_with(name, ".monitor"));
}

void handoff_send_ring(const char *directory, const char *keeper, int ring_fd)
{
    if (!handoff_is_sidecars(keeper))
        return;
    struct own_fd connection = own_fd_keep(socket_connect(directory, keeper));
    struct fd_message fd_message;
    fd_message_init(&fd_message);
    struct cmsghdr *header = CMSG_FIRSTHDR(&fd_message.message);
    header->cmsg_len = CMSG_LEN(sizeof ring_fd);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &ring_fd, sizeof ring_fd);
    if (connection.fd >= 0 && sendmsg(connection.fd, &fd_message.message, MSG_NOSIGNAL) < 0)
        own_fd_close(&connection);
}

ssize_t handoff_receive(int connection, char *bytes, size_t size, int *fd)
{
    struct fd_message fd_message;
    fd_message_init(&fd_message);
    fd_message.bytes.iov_base = bytes;
    fd_message.bytes.iov_len = size;
    ssize_t got = recvmsg(connection, &fd_message.message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = got > 0 ? CMSG_FIRSTHDR(&fd_message.message) : NULL;
    *fd = -EPIPE;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, CMSG_DATA(header), sizeof *fd);
    return got;
}
