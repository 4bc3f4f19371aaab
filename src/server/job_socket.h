/* The file by which clients find this process. */
#pragma once

#include "base/own_fds.h"
#include "protocol/sockets.h"

struct job_socket {
    /* Set these, and then call job_socket_open. They are fixed from then on. */
    char directory[PATH_MAX];
    bool is_chosen;

    char name[SOCKET_NAME_SIZE];
    struct own_fd restorer; /* see restore.h; there may be none */
    struct own_fd listener; /* only job_socket_restore changes it */
    _Atomic uint64_t inode; /* of the file. It orders nothing. */
};

int job_socket_open(struct job_socket *socket, struct error *error);
/* Takes a connection to the restorer, and makes the file again if it is gone. False if a connection
 * waits that cannot be taken now. */
bool job_socket_restore(struct job_socket *socket);
/* Unless the file is now another process's. */
void job_socket_unlink(struct job_socket *socket);
void job_socket_close(struct job_socket *socket);
