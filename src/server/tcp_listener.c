#include "server/tcp_listener.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/files.h"
#include "protocol/sockets.h"
#include "protocol/tcp.h"
#include "runtime/callbacks.h"
#include "runtime/thread.h"

#define LINGER_NS (5 * SECOND)
/* The port of a job that has just ended may take a moment to be free. */
#define HANDOVER_NS (500 * MILLISECOND)
enum { MAX_CONNECTIONS = 768, MAX_STRANGERS = 128, RETRY_MS = 20 };

/* Ranks belong together by their `sidetrace run`, or as children of one launcher. */
static void make_claim(struct tcp_listener *server)
{
    struct process_identity process = process_identify();
    snprintf(server->claim, sizeof server->claim, "%s\n%d\n", server->job,
             process.facts.world_size > 1 ? getppid() : 0);
}

static bool is_claimed_by_our_job(const struct tcp_listener *server)
{
    char theirs[sizeof server->claim] = "";
    const char *our_parent = strchr(server->claim, '\n');
    const char *their_parent =
        pread(server->lock.fd, theirs, sizeof theirs - 1, 0) > 0 ? strchr(theirs, '\n') : NULL;
    return their_parent &&
           ((server->job[0] && strncmp(theirs, server->claim, strlen(server->job) + 1) == 0) ||
            (strcmp(our_parent, "\n0\n") != 0 && strcmp(our_parent, their_parent) == 0));
}

static int listen_now(struct tcp_listener *server, struct error *error)
{
    server->listener = own_fd_adopt(tcp_listen(&server->address, error));
    if (server->listener.fd >= 0 && server->lock.fd >= 0 &&
        (ftruncate(server->lock.fd, 0) != 0 ||
         pwrite(server->lock.fd, server->claim, strlen(server->claim), 0) < 0))
        return error_system(error, -errno, "cannot write in %s", server->directory);
    return error->code;
}

static int claim_port(struct tcp_listener *server, struct error *error)
{
    char path[PATH_MAX];
    struct process_identity process = process_identify();
    int err = path_format(path, "%s/%08x-port-%d.lock", server->directory,
                          (unsigned)hash_text(text_of(process.host)), server->address.port);
    server->lock =
        own_fd_adopt(err ? -1 : open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (server->lock.fd < 0)
        return error_system(error, err ? err : -errno, "cannot write in %s", server->directory);
    for (int64_t deadline_ns = monotonic_ns() + HANDOVER_NS; monotonic_ns() < deadline_ns;
         poll(NULL, 0, RETRY_MS)) {
        if (flock(server->lock.fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return listen_now(server, error);
        if (is_claimed_by_our_job(server))
            return 0;
    }
    return error_set(error, -EADDRINUSE, "cannot listen on %s: another job has that port",
                     address_text(&server->address).text);
}

int tcp_listener_open(struct tcp_listener *server, const char *address, const char *token_file,
                      struct error *error)
{
    const char *job = getenv("SIDETRACE_JOB");
    const char *temporary = getenv("TMPDIR");
    struct token_source source;
    *server = (struct tcp_listener){
        .pid = getpid(), .lock = NO_FD, .listener = NO_FD, .ranks_lock = LOCK_INIT(LOCK_LEAF)};
    COPY_STRING(server->job, job ? job : "");
    if (!temporary || !*temporary || path_absolute(server->spools, temporary) != 0)
        COPY_STRING(server->spools, "/tmp");
    process_read_environment();
    make_claim(server);
    if (address_parse(text_of(address), &server->address, error) == 0 &&
        sockets_directory(server->directory, true, error) == 0 &&
        token_source_init(&source, token_file, error) == 0 &&
        token_read(&source, true, &server->token, error) == 0)
        (server->address.port == 0 ? listen_now : claim_port)(server, error);
    if (error->code != 0)
        tcp_listener_close(server);
    return error->code;
}

void tcp_listener_close(struct tcp_listener *server)
{
    own_fd_close(&server->listener);
    own_fd_close(&server->lock);
}

struct connection {
    struct tcp_listener *server;
    struct own_fd socket;
};

static void *run_connection(void *argument)
{
    struct connection connection = *(struct connection *)argument;
    free(argument);
    thread_become_background("sidetrace-relay");
    tcp_connection_serve(connection.server, connection.socket);
    atomic_fetch_sub(&connection.server->connections, 1);
    return NULL;
}

static void refuse(int fd)
{
    struct buffer line = {0};
    answer_encode(&line, &(struct answer){ANSWER_ERROR, "too_many",
                                          .message = "it has too many connections"});
    if (!line.failed)
        send(fd, line.bytes, line.length, MSG_NOSIGNAL);
    buffer_free(&line);
}

static void admit(struct tcp_listener *server, int fd)
{
    struct own_fd socket = own_fd_adopt(fd);
    bool has_room = atomic_fetch_add(&server->connections, 1) < MAX_CONNECTIONS;
    has_room &= atomic_fetch_add(&server->strangers, 1) < MAX_STRANGERS;
    struct connection *connection = has_room ? malloc(sizeof *connection) : NULL;
    if (connection) {
        *connection = (struct connection){server, socket};
        tcp_tune(fd);
        if (thread_start(run_connection, connection) == 0)
            return; /* NOLINT(clang-analyzer-unix.Malloc): the thread frees it */
    }
    free(connection);
    refuse(fd);
    own_fd_close(&socket);
    atomic_fetch_sub(&server->strangers, 1);
    atomic_fetch_sub(&server->connections, 1);
}

static bool take_over(struct tcp_listener *server)
{
    struct error error = {0};
    if (flock(server->lock.fd, LOCK_EX) != 0)
        return false;
    for (int64_t deadline_ns = monotonic_ns() + HANDOVER_NS; monotonic_ns() < deadline_ns;
         poll(NULL, 0, RETRY_MS)) {
        error.code = 0;
        if (!own_fd_is_intact(server->lock) || listen_now(server, &error) != -EADDRINUSE)
            break;
    }
    if (error.code != 0)
        notify_log(SIDETRACE_LOG_WARNING, "%s", error.text);
    return server->listener.fd >= 0;
}

static void *run_tcp_listener(void *argument)
{
    struct tcp_listener *server = argument;
    thread_become_background("sidetrace-tcp");
    if (server->listener.fd < 0 && !take_over(server))
        return NULL;
    for (struct own_fd listener = server->listener;;) {
        poll(&(struct pollfd){listener.fd, POLLIN, 0}, 1, -1);
        if (!own_fd_is_intact(listener))
            return NULL;
        int fd = accept4(listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            admit(server, fd);
        else if (errno != EAGAIN && errno != ECONNABORTED)
            poll(NULL, 0, RETRY_MS); /* out of descriptors; do not spin */
    }
}

int tcp_listener_start(struct tcp_listener *server)
{
    return thread_start(run_tcp_listener, server);
}

void tcp_listener_linger(struct tcp_listener *server)
{
    for (bool is_waiting = true; is_waiting;) {
        uint32_t seen = eventcount_read(&server->changed);
        int64_t deadline_ns = monotonic_ns() + LINGER_NS;
        while (atomic_load(&server->captures) > 0 && eventcount_read(&server->changed) == seen &&
               eventcount_wait(&server->changed, seen, deadline_ns))
            continue;
        is_waiting =
            atomic_load(&server->captures) > 0 && eventcount_read(&server->changed) != seen;
    }
}
