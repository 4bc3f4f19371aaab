/* The datagram socket through which a process reaches the daemon. Nothing here waits. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"
#include "base/own_fds.h"

struct dynolog_socket_address {
    struct sockaddr_un name;
    socklen_t length;
};

struct dynolog_socket {
    /* Fixed by dynolog_socket_init. */
    struct dynolog_socket_address daemon;
    struct dynolog_socket_address own;
    struct own_fd socket;
};

/* Chooses the addresses: files in `directory`, or abstract names if that is empty. */
int dynolog_socket_init(struct dynolog_socket *dynolog_socket, const char *directory,
                        struct error *error);
/* Makes the socket first, if there is none or the daemon could not answer it. */
int dynolog_socket_send(struct dynolog_socket *dynolog_socket, struct text datagram);
/* The length of the daemon's next datagram, which is cut to `size`; or a negative errno. */
ssize_t dynolog_socket_receive(struct dynolog_socket *dynolog_socket, char *bytes, size_t size);
/* Removes the socket's file, if it has one. Any thread may call it. */
void dynolog_socket_remove(const struct dynolog_socket *dynolog_socket);
