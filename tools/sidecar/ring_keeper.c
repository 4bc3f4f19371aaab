#include "sidecar/ring_keeper.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "flight/handoff.h"
#include "protocol/sockets.h"
#include "render/output.h"
#include "sidecar/crash_dump.h"
#include "sidecar/sidecar.h"

enum { POLL_LISTENER, POLL_JOB, POLL_RINGS, MAX_RINGS = 4096, LOOK_EVERY_MS = 500 };
enum { PROCESS_IS_EXITING = 4 }; /* among the flags in /proc/PID/stat */

static struct keeper {
    const char *directory;
    const char *job;
    char name[80];
    int listener;
    size_t count;
    struct pollfd fds[POLL_RINGS + MAX_RINGS];
    int rings[POLL_RINGS + MAX_RINGS]; /* -1 until it has arrived */
} keeper;

/* A connection also ends when its process calls exec, or closes every descriptor. */
static bool has_died(int connection)
{
    struct ucred peer;
    char path[64];
    char stat[1024];
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return true;
    snprintf(path, sizeof path, "/proc/%d/stat", peer.pid);
    const char *field =
        read_small_file(path, stat, sizeof stat, NULL) == 0 ? strrchr(stat, ')') : NULL;
    for (int skipped = 0; field && skipped < 7; skipped++)
        field = strchr(field + 1, ' ');
    return !field || (strtoul(field, NULL, 10) & PROCESS_IS_EXITING);
}

static void serve_connection(size_t at)
{
    int connection = keeper.fds[at].fd;
    if (keeper.rings[at] < 0 && (keeper.rings[at] = handoff_receive_ring(connection)) >= 0)
        return;
    /* In a process of its own: the crash may have damaged the ring, and each has its own names. */
    if (keeper.rings[at] >= 0 && has_died(connection) && fork() == 0) {
        crash_dump_save(keeper.rings[at], keeper.directory, keeper.job);
        _exit(0);
    }
    close(connection);
    if (keeper.rings[at] >= 0)
        close(keeper.rings[at]);
    keeper.fds[at] = keeper.fds[--keeper.count];
    keeper.rings[at] = keeper.rings[keeper.count];
}

static void accept_all(void)
{
    for (int fd; (fd = accept4(keeper.listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        if (keeper.count == COUNT_OF(keeper.fds) || !socket_peer_is_same_user(fd)) {
            close(fd);
            continue;
        }
        keeper.rings[keeper.count] = -1;
        keeper.fds[keeper.count++] = (struct pollfd){.fd = fd, .events = POLLIN};
    }
}

static void hold_rings(pid_t job)
{
    /* It keeps standard error, so that whoever reads the job's output also waits for the file. */
    sidecar_let_go("sidetrace-rings", (int[]){keeper.listener, STDERR_FILENO}, 2);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
    keeper.fds[POLL_LISTENER] = (struct pollfd){.fd = keeper.listener, .events = POLLIN};
    keeper.fds[POLL_JOB] = (struct pollfd){.fd = sidecar_watch(job), .events = POLLIN};
    keeper.count = POLL_RINGS;
    for (bool job_runs = true; job_runs || keeper.count > POLL_RINGS;) {
        bool must_look = job_runs && keeper.fds[POLL_JOB].fd < 0;
        poll(keeper.fds, keeper.count, must_look ? LOOK_EVERY_MS : -1);
        if (keeper.fds[POLL_JOB].revents || (must_look && kill(job, 0) != 0)) {
            keeper.fds[POLL_JOB].fd = -1;
            job_runs = false;
        }
        for (size_t at = keeper.count; at-- > POLL_RINGS;)
            if (keeper.fds[at].revents)
                serve_connection(at);
        accept_all();
    }
    char path[PATH_MAX];
    if (path_format(path, "%s/%s", keeper.directory, keeper.name) == 0)
        unlink(path);
}

int ring_keeper_start(const char *directory, const char *job, struct error *error)
{
    keeper.directory = directory;
    keeper.job = job;
    snprintf(keeper.name, sizeof keeper.name, "%s.flight", job);
    keeper.listener = socket_listen(directory, keeper.name);
    if (keeper.listener < 0)
        return error_system(error, keeper.listener, "cannot make a socket in %s", directory);
    if (sidecar_fork(hold_rings, error) == 0)
        setenv(KEEPER_VARIABLE, keeper.name, 1);
    close(keeper.listener);
    return error->code;
}
