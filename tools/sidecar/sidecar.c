#include "sidecar/sidecar.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "protocol/sockets.h"
#include "server/tcp_listener.h"
#include "sidecar/init.h"
#include "sidecar/process.h"
#include "sidecar/reducer.h"

enum { LOOK_EVERY_MS = 500 };

static struct tcp_listener server;
static int init_waits_for = -1;

/* As after `unshare --pid` without a fork. The first child's exit would end that namespace. */
static bool forks_into_other_namespace(void)
{
    char own[64] = "";
    char next[64] = "";
    struct stat link;
    if (lstat("/proc/self/ns/pid_for_children", &link) != 0 ||
        readlink("/proc/self/ns/pid", own, sizeof own - 1) < 0)
        return false;
    return readlink("/proc/self/ns/pid_for_children", next, sizeof next - 1) < 0 ||
           strcmp(own, next) != 0;
}

int sidecars_prepare(struct error *error)
{
    if (forks_into_other_namespace())
        return error_set(error, -EINVAL, "its children start in another pid namespace");
    /* No descriptor of a sidecar's may take the number of a standard one that is closed. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)!open("/dev/null", O_RDWR | O_CLOEXEC);
    if (getpid() != 1)
        return 0;
    init_waits_for = init_fork_job(error);
    if (init_waits_for >= 0)
        prctl(PR_SET_CHILD_SUBREAPER, 1); /* the job gets its orphans, as the first process does */
    return error->code;
}

bool sidecars_are_under_init(void)
{
    return init_waits_for >= 0;
}

static void let_go_of_job(const struct sidecar *sidecar)
{
    sigset_t all; /* those for the job's group reach this process too */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGCHLD, SIG_DFL);
    raise_descriptor_limit();
    int kept[] = {sidecar->kept[0], sidecar->kept[1], sidecar->kept[2], init_waits_for};
    close_descriptors_except(kept, COUNT_OF(kept));
    (void)!chdir("/");
    prctl(PR_SET_NAME, sidecar->name);
}

int sidecar_fork(const struct sidecar *sidecar, struct error *error)
{
    pid_t job = getpid();
    /* Twice, so that it is an orphan. A subreaper would get that orphan back. */
    int is_subreaper = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    /* Unlike that of fork, this child's exit raises no SIGCHLD, which could stay pending. */
    pid_t child = (pid_t)syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
    if (child == 0) {
        let_go_of_job(sidecar);
        pid_t grandchild = fork();
        if (grandchild == 0)
            sidecar->run(job);
        _exit(grandchild < 0);
    }
    int status = 0;
    if (child > 0)
        waitpid(child, &status, __WALL);
    prctl(PR_SET_CHILD_SUBREAPER, is_subreaper);
    return child < 0 || status != 0 ? error_system(error, -EAGAIN, "cannot start a process") : 0;
}

int sidecar_make_socket(const char *sockets, const char *name)
{
    char path[PATH_MAX];
    int listener = socket_listen(sockets, name);
    /* systemd's cleaner passes over a file that has the sticky bit. */
    if (listener >= 0 && path_format(path, "%s/%s", sockets, name) == 0)
        chmod(path, S_ISVTX | 0600);
    return listener;
}

void sidecar_restore_socket(const char *sockets, const char *name, int *listener,
                            void (*accept_all)(void))
{
    char path[PATH_MAX];
    if (path_format(path, "%s/%s", sockets, name) != 0 || access(path, F_OK) == 0 ||
        errno != ENOENT ||
        sockets_directory_check(sockets, sockets_directory_is_chosen(), true, &(struct error){0}) !=
            0)
        return;
    int restored = sidecar_make_socket(sockets, name);
    if (restored < 0)
        return;
    accept_all();
    close(*listener);
    *listener = restored;
}

static void serve_until_exit_of(pid_t job)
{
    bool is_listening = server.listener.fd >= 0;
    struct own_fd held[] = {server.listener, server.lock};
    int watch = process_watch(job);
    reducer_install(&server);
    if (tcp_listener_start(&server) != 0)
        _exit(1);
    while (!process_is_gone(job) &&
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
    int err = sidecar_fork(&(struct sidecar){"sidetrace-port",
                                             serve_until_exit_of,
                                             {server.lock.fd, server.listener.fd, -1}},
                           error);
    tcp_listener_close(&server);
    return err;
}
