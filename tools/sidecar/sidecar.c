#include "sidecar/sidecar.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "server/tcp_listener.h"

enum { INHERITED_FDS = 1024, LOOK_EVERY_MS = 500 };

static struct tcp_listener server;

void sidecar_let_go(const char *name, const int *kept, size_t count)
{
    int null = open("/dev/null", O_RDWR);
    for (int fd = 0; fd < INHERITED_FDS && null >= 0; fd++) {
        bool is_kept = fd == null;
        for (size_t at = 0; at < count; at++)
            is_kept |= kept[at] == fd;
        if (!is_kept && fd <= STDERR_FILENO)
            dup2(null, fd);
        else if (!is_kept)
            close(fd);
    }
    const int jobs_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
    for (size_t at = 0; at < COUNT_OF(jobs_signals); at++)
        signal(jobs_signals[at], SIG_IGN);
    prctl(PR_SET_NAME, name);
    raise_descriptor_limit();
}

int sidecar_watch(pid_t job)
{
    return (int)syscall(SYS_pidfd_open, job, 0);
}

int sidecar_fork(void (*run)(pid_t job), struct error *error)
{
    pid_t job = getpid();
    /* Twice, so that the job has no child that it does not know of. */
    pid_t child = fork();
    if (child == 0) {
        pid_t grandchild = fork();
        if (grandchild == 0)
            run(job);
        _exit(grandchild < 0);
    }
    int status = 0;
    if (child > 0)
        waitpid(child, &status, 0);
    return child < 0 || status != 0 ? error_system(error, -EAGAIN, "cannot start a process") : 0;
}

static void serve_until_exit_of(pid_t job)
{
    sidecar_let_go("sidetrace-port", (int[]){server.lock.fd, server.listener.fd}, 2);
    bool is_listening = server.listener.fd >= 0;
    struct own_fd held[] = {server.listener, server.lock};
    int watch = sidecar_watch(job);
    if (tcp_listener_start(&server) != 0)
        _exit(1);
    while (kill(job, 0) == 0 &&
           poll(&(struct pollfd){watch, POLLIN, 0}, 1, watch < 0 ? LOOK_EVERY_MS : -1) <= 0)
        continue;
    if (is_listening) { /* the next job may want the port while traces are still being sent */
        shutdown(held[0].fd, SHUT_RDWR);
        for (size_t at = 0; at < COUNT_OF(held); at++)
            own_fd_close(&held[at]);
    }
    tcp_listener_linger(&server);
}

int sidecar_start(const char *address, const char *token_file, struct error *error)
{
    if (tcp_listener_open(&server, address, token_file, error) != 0)
        return error->code;
    own_fd_share(server.listener);
    own_fd_share(server.lock);
    int err = sidecar_fork(serve_until_exit_of, error);
    tcp_listener_close(&server);
    return err;
}
