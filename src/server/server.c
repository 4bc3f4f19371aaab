#include "server/server.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/eventcount.h"
#include "base/own_fds.h"
#include "flight/broadcast.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/thread.h"
#include "server/job_socket.h"
#include "server/session.h"

enum { MAX_SESSIONS = 64, ACCEPT_RETRY_MS = 100 };
enum { POLL_LISTENER, POLL_RESTORER, POLL_WAKE, POLL_SESSIONS };

/* Guards starting. */
static struct lock start_lock = LOCK_INIT(LOCK_SERVER);

static struct server {
    /* Fixed once it runs. */
    bool is_running;
    struct own_fd waker; /* a pair of sockets: unlike an eventfd, each has an identity */
    struct own_fd woken;
    /* The thread's own. */
    struct own_fd spare; /* given up to take a client when the job has no descriptors left */
    struct session sessions[MAX_SESSIONS];
    size_t session_count;
    /* Sequentially consistent: exit sets the first, and the thread answers with the second. */
    _Atomic bool must_leave;
    _Atomic bool has_left;
    struct eventcount left;
} server;

/* Its directory outlasts a fork. */
static struct job_socket job_socket;

static void wake_server(void)
{
    /* Not send(), in which a thread that holds captures_lock could be cancelled. */
    if (own_fd_is_intact(server.waker))
        syscall(SYS_sendto, server.waker.fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT, NULL, 0);
}

static void end_session(size_t index)
{
    session_end(&server.sessions[index]);
    server.session_count--;
    memmove(&server.sessions[index], &server.sessions[index + 1],
            (server.session_count - index) * sizeof *server.sessions);
}

static void make_room(void)
{
    size_t oldest_idle = 0;
    while (oldest_idle < MAX_SESSIONS - 1 && server.sessions[oldest_idle].capture)
        oldest_idle++;
    session_refuse(&server.sessions[oldest_idle], "too_many",
                   "the job has 64 connections, and this was the oldest without a capture");
    end_session(oldest_idle);
}

static void keep_a_spare(void)
{
    if (server.spare.fd < 0)
        server.spare = own_fd_keep(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

/* False if a client waits that cannot be taken now. */
static bool accept_client(void)
{
    int fd = accept4(job_socket.listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE) && server.spare.fd >= 0) {
        own_fd_close(&server.spare);
        fd = accept4(job_socket.listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    }
    if (fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED;
    struct session session = {.socket = own_fd_adopt(fd), .stream.fd = fd};
    if (!socket_peer_is_same_user(fd)) {
        session_refuse(&session, "denied", "only the job's own user may connect");
        session_end(&session);
        return true;
    }
    if (server.session_count == MAX_SESSIONS)
        make_room();
    server.sessions[server.session_count++] = session;
    return true;
}

static void await_work(struct pollfd *fds, bool can_accept)
{
    fds[POLL_LISTENER] = (struct pollfd){can_accept ? job_socket.listener.fd : -1, POLLIN, 0};
    fds[POLL_RESTORER] = (struct pollfd){can_accept ? job_socket.restorer.fd : -1, POLLIN, 0};
    fds[POLL_WAKE] = (struct pollfd){server.woken.fd, POLLIN, 0};
    for (size_t at = 0; at < server.session_count; at++) {
        const struct session *session = &server.sessions[at];
        int events = session->stream.outgoing.length > 0 ? POLLOUT : session->stacks ? 0 : POLLIN;
        fds[POLL_SESSIONS + at] = (struct pollfd){session->stream.fd, (short)events, 0};
    }
    if (poll(fds, POLL_SESSIONS + server.session_count, can_accept ? -1 : ACCEPT_RETRY_MS) < 0)
        poll(NULL, 0, ACCEPT_RETRY_MS); /* such as under a tiny RLIMIT_NOFILE; do not spin */
}

static bool can_be_woken(void)
{
    return own_fd_is_intact(server.waker) && own_fd_is_intact(server.woken);
}

static void *run_server(void *unused)
{
    thread_become_background("sidetrace-srv");
    for (bool can_accept = true, is_last = false; !is_last;) {
        struct pollfd fds[POLL_SESSIONS + MAX_SESSIONS];
        await_work(fds, can_accept);
        if (!own_fd_is_intact(job_socket.listener) || !can_be_woken()) {
            notify_log(SIDETRACE_LOG_WARNING,
                       "the job closed sidetrace's socket, and can no longer be reached");
            break;
        }
        char wakeups[256];
        if (fds[POLL_WAKE].revents)
            recv(server.woken.fd, wakeups, sizeof wakeups, 0);
        is_last = atomic_load(&server.must_leave);
        for (size_t at = server.session_count; at-- > 0;)
            if (!session_serve(&server.sessions[at], fds[POLL_SESSIONS + at].revents & ~POLLOUT))
                end_session(at);
        can_accept = !fds[POLL_LISTENER].revents || accept_client();
        can_accept &= !fds[POLL_RESTORER].revents || job_socket_restore(&job_socket);
        keep_a_spare();
    }
    job_socket_close(&job_socket);
    while (server.session_count > 0)
        end_session(0);
    atomic_store(&server.has_left, true);
    eventcount_notify(&server.left);
    return unused;
}

static bool is_running(void)
{
    HOLD(&start_lock);
    return server.is_running;
}

static void leave_at_exit(void)
{
    if (!is_running() || atomic_load(&server.must_leave))
        return;
    job_socket_unlink(&job_socket);
    uint32_t seen = eventcount_read(&server.left);
    atomic_store(&server.must_leave, true);
    wake_server();
    int64_t deadline_ns = monotonic_ns() + (can_be_woken() ? SECOND : 0);
    while (!atomic_load(&server.has_left) && eventcount_wait(&server.left, seen, deadline_ns))
        continue;
    stacks_tasks_await();
}

static int start(struct error *error)
{
    if (job_socket_open(&job_socket, error) != 0)
        return error->code;
    hooks_run_at_exit();
    int pair[2] = {-1, -1};
    int err =
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0 ? 0 : -errno;
    server.waker = own_fd_keep(pair[0]);
    server.woken = own_fd_keep(pair[1]);
    server.spare = NO_FD;
    keep_a_spare();
    captures_watch(wake_server);
    stacks_tasks_set_up(job_socket.directory, wake_server);
    if (err == 0 && (err = thread_start(run_server, NULL)) == 0) {
        broadcast_set_directory(job_socket.directory);
        return 0;
    }
    captures_watch(NULL);
    job_socket_close(&job_socket);
    own_fd_close(&server.waker);
    own_fd_close(&server.woken);
    own_fd_close(&server.spare);
    return error_system(error, err, "cannot start the server");
}

/* Only the job's own threads may read the environment. */
static int start_once(bool reads_environment)
{
    struct error error = {0};
    HOLD(&start_lock);
    if (server.is_running || !(reads_environment || job_socket.directory[0]))
        return 0;
    if (reads_environment) {
        job_socket.is_chosen = sockets_directory_is_chosen();
        sockets_directory_name(job_socket.directory, &error);
    }
    server.is_running = error.code == 0 && start(&error) == 0;
    if (!server.is_running) {
        job_socket.directory[0] = '\0';
        notify_log(SIDETRACE_LOG_ERROR, "this process cannot be captured from outside: %s",
                   error.text);
    }
    return error.code;
}

void server_start_for_rank(void)
{
    start_once(false);
}

int sidetrace_start_server(void)
{
    KEEP_ERRNO();
    process_read_environment();
    int err = start_once(true);
    if (err == 0 && !role_job()[0]) /* under `sidetrace run`, the start-up code watches */
        role_watch(server_start_for_rank);
    return err;
}

static void forget_parent(void)
{
    lock_reset(&start_lock);
    memset(&server, 0, sizeof server);
}

ON_FORK(FORK_SERVER, forget_parent)
ON_EXIT(EXIT_SERVER, leave_at_exit)
