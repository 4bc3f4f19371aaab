/* A node's TCP port. It passes connections on to the sockets of one job's ranks.
 *
 * It runs as threads of one rank, or in a process beside the job under `sidetrace run`. All that
 * ask for a port queue on a lock: one listens, and the next takes over when that one has gone. */
#pragma once

#include <pthread.h>

#include "base/eventcount.h"
#include "base/buffer.h"
#include "base/own_fds.h"
#include "protocol/address.h"
#include "protocol/token.h"

struct gateway {
    /* Fixed by gateway_open. */
    struct address address;
    struct token token;
    char folder[PATH_MAX];
    char spools[PATH_MAX];
    char job[64]; /* SIDETRACE_JOB; without one, the job is that of `pid` */
    int64_t pid;
    char claim[128]; /* who may share the port */

    /* The listening thread's own, once it runs. */
    struct own_fd lock;
    struct own_fd listener;

    /* Guards `ranks`. No other lock is taken under it. */
    pthread_mutex_t ranks_lock;
    ARRAY(int64_t) ranks; /* their pids, as last listed */

    /* Sequentially consistent counts of connections; the bell rings as they change or make
     * progress. */
    _Atomic int connections;
    _Atomic int strangers; /* that have not shown the token yet */
    _Atomic int captures;
    struct bell changed;
};

/* Listens, or finds that another rank of the job does. Sets address.port if that was 0. */
int gateway_open(struct gateway *gateway, const char *address, const char *token_file,
                 struct fault *fault);
void gateway_close(struct gateway *gateway);
/* Serves on a thread of its own. */
int gateway_start(struct gateway *gateway);
/* Once the job's captures have ended: waits while their traces are being sent. */
void gateway_linger(struct gateway *gateway);

/* One connection, on a thread of its own. It closes the descriptor. */
void relay_serve(struct gateway *gateway, struct own_fd socket);
