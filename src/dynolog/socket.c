#include "dynolog/socket.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* The daemon reads names as strings, so the last NUL is part of an abstract one too. */
static bool make_address(struct dynolog_socket_address *address, const char *directory,
                         const char *name)
{
    *address = (struct dynolog_socket_address){.name.sun_family = AF_UNIX};
    size_t room = sizeof address->name.sun_path;
    size_t length = (size_t)snprintf(address->name.sun_path, room, "%s/%s", directory, name);
    if (!directory[0])
        address->name.sun_path[0] = '\0';
    address->length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length + 1);
    return length < room;
}

int dynolog_socket_init(struct dynolog_socket *dynolog_socket, const char *directory,
                        struct error *error)
{
    char name[32]; /* containers that share the daemon may have the same pids */
    snprintf(name, sizeof name, "sidetrace-%016" PRIx64,
             (uint64_t)clock_ns(CLOCK_REALTIME) ^ (uint64_t)getpid() << 40);
    dynolog_socket->socket = NO_FD;
    if (make_address(&dynolog_socket->daemon, directory, "dynolog") &&
        make_address(&dynolog_socket->own, directory, name))
        return 0;
    return error_set(error, -ENAMETOOLONG, "KINETO_IPC_SOCKET_DIR is longer than %zu bytes",
                     sizeof dynolog_socket->own.name.sun_path - strlen(name) - 2);
}

static bool has_file(const struct dynolog_socket *dynolog_socket)
{
    return dynolog_socket->own.name.sun_path[0] != '\0';
}

void dynolog_socket_remove(const struct dynolog_socket *dynolog_socket)
{
    if (has_file(dynolog_socket))
        unlink(dynolog_socket->own.name.sun_path);
}

static int open_socket(struct dynolog_socket *dynolog_socket)
{
    own_fd_close(&dynolog_socket->socket);
    dynolog_socket_remove(dynolog_socket);
    dynolog_socket->socket =
        own_fd_keep(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    /* The daemon may be another user's. */
    if (dynolog_socket->socket.fd >= 0 &&
        bind(dynolog_socket->socket.fd, (struct sockaddr *)&dynolog_socket->own.name,
             dynolog_socket->own.length) == 0 &&
        (!has_file(dynolog_socket) || chmod(dynolog_socket->own.name.sun_path, 0666) == 0))
        return 0;
    int err = -errno;
    own_fd_close(&dynolog_socket->socket);
    return err;
}

int dynolog_socket_send(struct dynolog_socket *dynolog_socket, struct text datagram)
{
    /* A reply that cannot be delivered stalls the daemon, for every job on the host. */
    bool is_reachable =
        own_fd_is_intact(dynolog_socket->socket) &&
        (!has_file(dynolog_socket) || access(dynolog_socket->own.name.sun_path, F_OK) == 0);
    int err = is_reachable ? 0 : open_socket(dynolog_socket);
    if (err == 0 &&
        sendto(dynolog_socket->socket.fd, datagram.bytes, datagram.length, MSG_NOSIGNAL,
               (struct sockaddr *)&dynolog_socket->daemon.name, dynolog_socket->daemon.length) < 0)
        err = -errno;
    return err;
}

ssize_t dynolog_socket_receive(struct dynolog_socket *dynolog_socket, char *bytes, size_t size)
{
    if (!own_fd_is_intact(dynolog_socket->socket)) {
        own_fd_close(&dynolog_socket->socket);
        return -EBADF;
    }
    struct dynolog_socket_address sender = {.length = sizeof sender.name};
    ssize_t length = recvfrom(dynolog_socket->socket.fd, bytes, size, MSG_TRUNC,
                              (struct sockaddr *)&sender.name, &sender.length);
    if (length < 0)
        return -errno;
    bool is_daemon = sender.length == dynolog_socket->daemon.length &&
                     memcmp(&sender.name, &dynolog_socket->daemon.name, sender.length) == 0;
    return is_daemon ? length : -EPERM;
}
