/* A node's TCP port. It passes connections on to the sockets of one job's ranks.
 *
 * It runs as threads of one rank, or in a process beside the job under `sidetrace run`. All that
 * ask for a port queue on a lock: one listens, and the next takes over when that one has gone. */
#pragma once

#include "base/buffer.h"
#include "base/eventcount.h"
#include "base/own_fds.h"
#include "protocol/address.h"
#include "protocol/sockets.h"
#include "protocol/token.h"
#include "runtime/lock.h"

struct listed_rank {
    int64_t pid;
    char socket[SOCKET_NAME_SIZE];
};

struct tcp_listener {
    /* Fixed by tcp_listener_open. */
    struct address address;
    struct token token;
    char directory[PATH_MAX];
    char spools[PATH_MAX];
    char job[64]; /* SIDETRACE_JOB; without one, the job is that of `pid` */
    int64_t pid;
    char claim[128]; /* who may share the port */

    /* NULL in a job, which has no analysis; else set before it starts. Fills in the answer's
     * summary and report, or returns false. Meanwhile it calls `keep_alive` every 2 s or sooner,
     * and gives up if that returns false. It may rename or remove the journal. */
    bool (*reduce)(const struct capture_progress *progress, struct answer *answer,
                   bool (*keep_alive)(void *context), void *context);

    /* The listening thread's own, once it runs. */
    struct own_fd lock;
    struct own_fd listener;

    /* Guards `ranks`. No other lock is taken under it. */
    struct lock ranks_lock;
    ARRAY(struct listed_rank) ranks; /* their pids, as last listed */

    /* Sequentially consistent counts of connections; the eventcount rings as they change or make
     * progress. */
    _Atomic int connections;
    _Atomic int strangers; /* that have not shown the token yet */
    _Atomic int captures;
    struct eventcount changed;
};

/* Listens, or finds that another rank of the job does. Sets address.port if that was 0. */
int tcp_listener_open(struct tcp_listener *server, const char *address, const char *token_file,
                      struct error *error);
void tcp_listener_close(struct tcp_listener *server);
/* Serves on a thread of its own. */
int tcp_listener_start(struct tcp_listener *server);
/* Once the job's captures have ended: waits while their traces are being sent. */
void tcp_listener_linger(struct tcp_listener *server);

/* One connection, on a thread of its own. It closes the descriptor. */
void tcp_connection_serve(struct tcp_listener *server, struct own_fd socket);
