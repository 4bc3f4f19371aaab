/* The job's Unix socket, served by one thread that sleeps until a client or a capture has
 * something. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/eventcount.h"
#include "base/own_fds.h"
#include "flight/handoff.h"
#include "flight/options.h"
#include "protocol/sockets.h"
#include "runtime/callbacks.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/thread.h"
#include "server/session.h"
#include "sources/single_instance.h"

enum { MAX_SESSIONS = 64, ACCEPT_RETRY_MS = 100 };
enum { POLL_LISTENER, POLL_WAKE, POLL_SESSIONS };

/* Guards starting. captures_lock may be taken under it. */
static struct lock start_lock = LOCK_INIT(LOCK_SERVER);

static struct server {
    /* Fixed once it runs. */
    bool is_running;
    struct own_fd listener;
    struct own_fd waker; /* a pair of sockets: unlike an eventfd, each has an identity */
    struct own_fd woken;
    char path[PATH_MAX];
    char job[64];
    /* The thread's own. */
    struct own_fd spare; /* given up to take a client when the job has no descriptors left */
    struct session sessions[MAX_SESSIONS];
    size_t session_count;
    /* Sequentially consistent: exit sets the first, and the thread answers with the second. */
    _Atomic bool must_leave;
    _Atomic bool has_left;
    struct eventcount left;
} server;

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
        server.spare = own_fd_adopt(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

/* False if a client waits that cannot be taken now. */
static bool accept_client(void)
{
    int fd = accept4(server.listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE) && server.spare.fd >= 0) {
        own_fd_close(&server.spare);
        fd = accept4(server.listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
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
    fds[POLL_LISTENER] = (struct pollfd){can_accept ? server.listener.fd : -1, POLLIN, 0};
    fds[POLL_WAKE] = (struct pollfd){server.woken.fd, POLLIN, 0};
    for (size_t at = 0; at < server.session_count; at++) {
        const struct line_stream *stream = &server.sessions[at].stream;
        fds[POLL_SESSIONS + at] =
            (struct pollfd){stream->fd, stream->outgoing.length > 0 ? POLLOUT : POLLIN, 0};
    }
    if (poll(fds, POLL_SESSIONS + server.session_count, can_accept ? -1 : ACCEPT_RETRY_MS) < 0)
        poll(NULL, 0, ACCEPT_RETRY_MS); /* such as under a tiny RLIMIT_NOFILE; do not spin */
}

static bool sockets_are_intact(void)
{
    return own_fd_is_intact(server.listener) && own_fd_is_intact(server.waker) &&
           own_fd_is_intact(server.woken);
}

static void *run_server(void *unused)
{
    thread_become_background("sidetrace-srv");
    for (bool can_accept = true, is_last = false; !is_last;) {
        struct pollfd fds[POLL_SESSIONS + MAX_SESSIONS];
        await_work(fds, can_accept);
        if (!sockets_are_intact()) {
            notify_log(SIDETRACE_LOG_WARNING,
                       "the job closed sidetrace's socket, and can no longer be reached");
            own_fd_close(&(struct own_fd){server.listener.fd, server.listener.identity});
            break;
        }
        char wakeups[256];
        if (fds[POLL_WAKE].revents)
            recv(server.woken.fd, wakeups, sizeof wakeups, 0);
        is_last = atomic_load(&server.must_leave);
        for (size_t at = server.session_count; at-- > 0;)
            if (!session_serve(&server.sessions[at], fds[POLL_SESSIONS + at].revents & ~POLLOUT,
                               server.job))
                end_session(at);
        can_accept = !fds[POLL_LISTENER].revents || accept_client();
        keep_a_spare();
    }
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
    unlink(server.path);
    uint32_t seen = eventcount_read(&server.left);
    atomic_store(&server.must_leave, true);
    wake_server();
    int64_t deadline_ns = monotonic_ns() + (sockets_are_intact() ? SECOND : 0);
    while (!atomic_load(&server.has_left) && eventcount_wait(&server.left, seen, deadline_ns))
        continue;
}

static void spread_trigger(const struct trigger *trigger)
{
    char directory[PATH_MAX];
    COPY_STRING(directory, server.path);
    char *name = strrchr(directory, '/');
    if (!name)
        return;
    *name = '\0';
    broadcast_trigger(trigger, directory, getpid(), process_identify().rank, server.job);
}

static int start(struct error *error)
{
    char directory[PATH_MAX];
    const char *job = getenv("SIDETRACE_JOB");
    COPY_STRING(server.job, job ? job : "");
    process_read_environment();
    hooks_run_at_exit();
    if (sockets_directory(directory, true, error) != 0)
        return error->code;
    server.listener = own_fd_adopt(socket_listen(directory, server.path, error));
    if (server.listener.fd < 0)
        return error->code;
    int pair[2] = {-1, -1};
    int err =
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0 ? 0 : -errno;
    server.waker = own_fd_adopt(pair[0]);
    server.woken = own_fd_adopt(pair[1]);
    server.spare = NO_FD;
    keep_a_spare();
    captures_watch(wake_server);
    if (err == 0 && (err = thread_start(run_server, NULL)) == 0) {
        flight_link((struct flight_links){handoff_send_ring, spread_trigger});
        return 0;
    }
    captures_watch(NULL);
    unlink(server.path);
    own_fd_close(&server.listener);
    own_fd_close(&server.waker);
    own_fd_close(&server.woken);
    own_fd_close(&server.spare);
    return error_system(error, err, "cannot start the server");
}

int sidetrace_start_server(void)
{
    KEEP_ERRNO();
    struct error error = {0};
    HOLD(&start_lock);
    server.is_running = server.is_running || start(&error) == 0;
    if (!server.is_running)
        notify_log(SIDETRACE_LOG_ERROR, "this process cannot be captured from outside: %s",
                   error.text);
    return error.code;
}

static void forget_parent(void)
{
    lock_reset(&start_lock);
    memset(&server, 0, sizeof server);
}

ON_FORK(FORK_SERVER, forget_parent)
ON_EXIT(EXIT_SERVER, leave_at_exit)

/* Without a priority, so that it runs after the library's other constructors. */
__attribute__((constructor)) static void start_under_run(void)
{
    const char *job = secure_getenv("SIDETRACE_JOB");
    if (!job || !*job || instance_is_redundant())
        return;
    sidetrace_start_server();
    sidetrace_link_processes();
    struct sidetrace_flight options;
    struct error error = {0};
    const char *flight = getenv(FLIGHT_VARIABLE);
    if (flight && strcmp(flight, "1") == 0 &&
        (flight_options_from_environment(&options, &error) != 0 ||
         flight_start(&options, &error) != 0))
        notify_log(SIDETRACE_LOG_ERROR, "the flight recorder is off: %s", error.text);
}
