#include "dynolog/socket.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* The daemon reads names as strings, so the last NUL is part of an abstract one too. */
static bool make_address(struct mailbox_address *address, const char *folder, const char *name)
{
    *address = (struct mailbox_address){.name.sun_family = AF_UNIX};
    size_t room = sizeof address->name.sun_path;
    size_t length = (size_t)snprintf(address->name.sun_path, room, "%s/%s", folder, name);
    if (!folder[0])
        address->name.sun_path[0] = '\0';
    address->length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length + 1);
    return length < room;
}

int mailbox_init(struct mailbox *mailbox, const char *folder, struct fault *fault)
{
    char name[32]; /* containers that share the daemon may have the same pids */
    snprintf(name, sizeof name, "sidetrace-%016" PRIx64,
             (uint64_t)clock_ns(CLOCK_REALTIME) ^ (uint64_t)getpid() << 40);
    mailbox->socket = NO_FD;
    if (make_address(&mailbox->daemon, folder, "dynolog") &&
        make_address(&mailbox->own, folder, name))
        return 0;
    return fault_set(fault, -ENAMETOOLONG, "KINETO_IPC_SOCKET_DIR is longer than %zu bytes",
                     sizeof mailbox->own.name.sun_path - strlen(name) - 2);
}

static bool has_file(const struct mailbox *mailbox)
{
    return mailbox->own.name.sun_path[0] != '\0';
}

void mailbox_remove(const struct mailbox *mailbox)
{
    if (has_file(mailbox))
        unlink(mailbox->own.name.sun_path);
}

static int open_socket(struct mailbox *mailbox)
{
    own_fd_close(&mailbox->socket);
    mailbox_remove(mailbox);
    mailbox->socket = own_fd_adopt(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    /* The daemon may be another user's. */
    if (mailbox->socket.fd >= 0 &&
        bind(mailbox->socket.fd, (struct sockaddr *)&mailbox->own.name, mailbox->own.length) == 0 &&
        (!has_file(mailbox) || chmod(mailbox->own.name.sun_path, 0666) == 0))
        return 0;
    int err = -errno;
    own_fd_close(&mailbox->socket);
    return err;
}

int mailbox_send(struct mailbox *mailbox, struct text datagram)
{
    /* A reply that cannot be delivered stalls the daemon, for every job on the host. */
    bool is_reachable = own_fd_is_intact(mailbox->socket) &&
                        (!has_file(mailbox) || access(mailbox->own.name.sun_path, F_OK) == 0);
    int err = is_reachable ? 0 : open_socket(mailbox);
    if (err == 0 && sendto(mailbox->socket.fd, datagram.bytes, datagram.length, MSG_NOSIGNAL,
                           (struct sockaddr *)&mailbox->daemon.name, mailbox->daemon.length) < 0)
        err = -errno;
    return err;
}

ssize_t mailbox_receive(struct mailbox *mailbox, char *bytes, size_t size)
{
    if (!own_fd_is_intact(mailbox->socket)) {
        own_fd_close(&mailbox->socket);
        return -EBADF;
    }
    struct mailbox_address sender = {.length = sizeof sender.name};
    ssize_t length = recvfrom(mailbox->socket.fd, bytes, size, MSG_TRUNC,
                              (struct sockaddr *)&sender.name, &sender.length);
    if (length < 0)
        return -errno;
    bool is_daemon = sender.length == mailbox->daemon.length &&
                     memcmp(&sender.name, &mailbox->daemon.name, sender.length) == 0;
    return is_daemon ? length : -EPERM;
}
