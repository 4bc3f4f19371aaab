/* The datagram socket through which a process reaches the daemon. Nothing here waits. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"
#include "base/own_fds.h"

struct mailbox_address {
    struct sockaddr_un name;
    socklen_t length;
};

struct mailbox {
    /* Fixed by mailbox_init. */
    struct mailbox_address daemon;
    struct mailbox_address own;
    struct own_fd socket;
};

/* Chooses the addresses: files in `folder`, or abstract names if that is empty. */
int mailbox_init(struct mailbox *mailbox, const char *folder, struct fault *fault);
/* Makes the socket first, if there is none or the daemon could not answer it. */
int mailbox_send(struct mailbox *mailbox, struct text datagram);
/* The length of the daemon's next datagram, which is cut to `size`; or a negative errno. */
ssize_t mailbox_receive(struct mailbox *mailbox, char *bytes, size_t size);
/* Removes the socket's file, if it has one. Any thread may call it. */
void mailbox_remove(const struct mailbox *mailbox);
