#include "sidecar/ring_keeper.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "cli/output.h"
#include "sidecar/sidecar.h"
#include "sidecar/crash_dump.h"
#include "flight/handoff.h"
#include "protocol/sockets.h"

enum { POLL_LISTENER, POLL_JOB, POLL_RINGS, MOST_RINGS = 4096, LOOK_EVERY_MS = 500 };
enum { PROCESS_IS_EXITING = 4 }; /* among the flags in /proc/PID/stat */

static struct holder {
    const char *folder;
    const char *job;
    char name[80];
    int listener;
    size_t count;
    struct pollfd fds[POLL_RINGS + MOST_RINGS];
    int rings[POLL_RINGS + MOST_RINGS]; /* -1 until it has arrived */
} holder;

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
    int connection = holder.fds[at].fd;
    if (holder.rings[at] < 0 && (holder.rings[at] = alarms_receive_ring(connection)) >= 0)
        return;
    /* In a process of its own: the crash may have damaged the ring, and each has its own names. */
    if (holder.rings[at] >= 0 && has_died(connection) && fork() == 0) {
        wreck_save(holder.rings[at], holder.folder, holder.job);
        _exit(0);
    }
    close(connection);
    if (holder.rings[at] >= 0)
        close(holder.rings[at]);
    holder.fds[at] = holder.fds[--holder.count];
    holder.rings[at] = holder.rings[holder.count];
}

static void accept_all(void)
{
    for (int fd; (fd = accept4(holder.listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        if (holder.count == COUNT_OF(holder.fds) || !socket_peer_is_same_user(fd)) {
            close(fd);
            continue;
        }
        holder.rings[holder.count] = -1;
        holder.fds[holder.count++] = (struct pollfd){.fd = fd, .events = POLLIN};
    }
}

static void hold_rings(pid_t job)
{
    /* It keeps standard error, so that whoever reads the job's output also waits for the file. */
    sidecar_let_go("sidetrace-rings", (int[]){holder.listener, STDERR_FILENO}, 2);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
    holder.fds[POLL_LISTENER] = (struct pollfd){.fd = holder.listener, .events = POLLIN};
    holder.fds[POLL_JOB] = (struct pollfd){.fd = sidecar_watch(job), .events = POLLIN};
    holder.count = POLL_RINGS;
    for (bool job_runs = true; job_runs || holder.count > POLL_RINGS;) {
        bool must_look = job_runs && holder.fds[POLL_JOB].fd < 0;
        poll(holder.fds, holder.count, must_look ? LOOK_EVERY_MS : -1);
        if (holder.fds[POLL_JOB].revents || (must_look && kill(job, 0) != 0)) {
            holder.fds[POLL_JOB].fd = -1;
            job_runs = false;
        }
        for (size_t at = holder.count; at-- > POLL_RINGS;)
            if (holder.fds[at].revents)
                serve_connection(at);
        accept_all();
    }
    char path[PATH_MAX];
    if (path_format(path, "%s/%s", holder.folder, holder.name) == 0)
        unlink(path);
}

int ring_holder_start(const char *folder, const char *job, struct fault *fault)
{
    holder.folder = folder;
    holder.job = job;
    snprintf(holder.name, sizeof holder.name, "%s.flight", job);
    holder.listener = socket_listen_as(folder, holder.name);
    if (holder.listener < 0)
        return fault_system(fault, holder.listener, "cannot make a socket in %s", folder);
    if (sidecar_fork(hold_rings, fault) == 0)
        setenv(HOLDER_VARIABLE, holder.name, 1);
    close(holder.listener);
    return fault->code;
}
