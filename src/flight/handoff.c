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

void handoff_send_ring(const char *directory, const char *keeper, int ring_fd)
{
    if (strchr(keeper, '/') || !ends_with(keeper, ".flight"))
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

int handoff_receive_ring(int connection)
{
    struct fd_message fd_message;
    fd_message_init(&fd_message);
    ssize_t got = recvmsg(connection, &fd_message.message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = got > 0 ? CMSG_FIRSTHDR(&fd_message.message) : NULL;
    int fd = -EPIPE;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    return fd;
}
