#include "sidecar/ring_keeper.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "flight/handoff.h"
#include "protocol/sockets.h"
#include "render/output.h"
#include "sidecar/exit_status.h"
#include "sidecar/process.h"
#include "sidecar/sidecar.h"

enum { MAX_RINGS = 4096, LOOK_EVERY_MS = 100 };
enum { POLL_LISTENER, POLL_JOB, POLL_SAVERS, POLL_OWNERS };

/* A process that has a ring. */
struct owner {
    pid_t pid;
    int connection;
    int watch; /* a child may keep the connection open past the process's death */
    int ring;  /* -1 until it has arrived */
};

struct saver {
    pid_t pid;
    pid_t owner;
};

static struct keeper {
    struct crash_options options;
    char name[80];
    char path[PATH_MAX];
    int listener;
    pid_t job; /* 0 once it has ended */
    int job_watch;
    int saver_exits;
    bool lacks_descriptors;
    bool holds_stream; /* standard error is one whose reader waits for its last writer */
    size_t count;
    struct owner owners[MAX_RINGS];
    ARRAY(struct saver) savers;
} keeper;

static void close_owner(const struct owner *owner)
{
    const int fds[] = {owner->connection, owner->watch, owner->ring};
    for (size_t at = 0; at < COUNT_OF(fds); at++)
        if (fds[at] >= 0)
            close(fds[at]);
}

/* In a process of its own, since each ring has its own names. */
static void start_saver(const struct owner *owner)
{
    if (ring_read_fate(owner->ring) == RING_ENDED_WELL)
        return;
    int status = exit_status_read(owner->pid, owner->watch);
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_NAME, "sidetrace-save");
        close_descriptors_except((int[]){owner->ring, owner->watch, STDERR_FILENO}, 3);
        if (status == STATUS_UNKNOWN)
            status = exit_status_await(owner->pid, owner->watch);
        crash_dump_save(owner->ring, owner->pid, status, &keeper.options);
        _exit(0);
    }
    if (pid < 0) {
        complain("pid %d died, and its flight recorder could not be saved: cannot start a "
                 "process: %s",
                 owner->pid, strerror(errno));
        return;
    }
    struct saver *saver = ARRAY_PUSH(&keeper.savers);
    if (saver)
        *saver = (struct saver){pid, owner->pid};
}

static void reap_savers(void)
{
    for (struct signalfd_siginfo info; read(keeper.saver_exits, &info, sizeof info) > 0;)
        continue;
    for (size_t at = keeper.savers.count; at-- > 0;) {
        struct saver *saver = &keeper.savers.items[at];
        int status = 0;
        if (waitpid(saver->pid, &status, WNOHANG) == 0)
            continue;
        if (status != 0)
            complain("pid %d died, and so did the process that was saving its flight recorder: %s",
                     saver->owner,
                     WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited with an error");
        *saver = keeper.savers.items[--keeper.savers.count];
    }
}

/* False once nothing more is to come of it. */
static bool serve_owner(struct owner *owner, bool has_ended)
{
    if (owner->ring < 0 && handoff_receive(owner->connection, &(char){0}, 1, &owner->ring) > 0 &&
        owner->ring >= 0 && !has_ended)
        return true;
    /* A connection also ends when its process calls exec, or closes every descriptor. */
    if (owner->ring >= 0 && (has_ended || process_is_exiting(owner->pid)))
        start_saver(owner);
    return false;
}

static void remove_owner(size_t at)
{
    close_owner(&keeper.owners[at]);
    keeper.owners[at] = keeper.owners[--keeper.count];
}

static void accept_all(void)
{
    for (int fd; (fd = accept4(keeper.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
        if (keeper.count == MAX_RINGS || !socket_peer_is_same_user(fd)) {
            close(fd);
            continue;
        }
        pid_t pid = socket_peer_pid(fd);
        keeper.owners[keeper.count++] = (struct owner){pid, fd, process_watch(pid), -1};
    }
    keeper.lacks_descriptors = errno == EMFILE || errno == ENFILE;
}

/* One that is dying has closed it, but a save may be about to begin. */
static bool has_standard_error(pid_t pid)
{
    return process_shares_file(pid, STDERR_FILENO) || process_is_exiting(pid);
}

static bool needs_standard_error(void)
{
    bool is_needed = keeper.savers.count > 0 || (keeper.job != 0 && has_standard_error(keeper.job));
    for (size_t at = 0; at < keeper.count && !is_needed; at++)
        is_needed = has_standard_error(keeper.owners[at].pid);
    return is_needed;
}

/* It is held so that whoever reads the job's output hears of a crash, and waits for the file. But
 * that reader must not wait for processes that have nothing to say to it. */
static void release_standard_error(void)
{
    /* Twice, since one look can miss a descriptor that is being moved. */
    for (int look = 0; look < 2; look++)
        if (!keeper.holds_stream || needs_standard_error())
            return;
    redirect_to_null(STDERR_FILENO);
    keeper.holds_stream = false;
}

static void wait_and_serve(void)
{
    static struct pollfd fds[POLL_OWNERS + 2 * MAX_RINGS];
    struct pollfd *of_owners = fds + POLL_OWNERS;
    fds[POLL_LISTENER].fd = keeper.lacks_descriptors ? -1 : keeper.listener;
    fds[POLL_JOB].fd = keeper.job != 0 ? keeper.job_watch : -1;
    fds[POLL_SAVERS].fd = keeper.saver_exits;
    for (size_t at = 0; at < keeper.count; at++) {
        of_owners[2 * at].fd = keeper.owners[at].connection;
        of_owners[2 * at + 1].fd = keeper.owners[at].watch;
    }
    size_t count = POLL_OWNERS + 2 * keeper.count;
    for (size_t at = 0; at < count; at++)
        fds[at] = (struct pollfd){.fd = fds[at].fd, .events = POLLIN};
    poll(fds, count, LOOK_EVERY_MS);
    if (keeper.job != 0 &&
        (fds[POLL_JOB].revents || (keeper.job_watch < 0 && process_is_gone(keeper.job))))
        keeper.job = 0;
    for (size_t at = keeper.count; at-- > 0;) {
        bool has_ended = of_owners[2 * at + 1].revents != 0;
        if ((has_ended || of_owners[2 * at].revents) && !serve_owner(&keeper.owners[at], has_ended))
            remove_owner(at);
    }
}

/* Init waits for the keeper, and its exit is what ends those that still live. */
static void abandon_living_owners(void)
{
    for (size_t at = keeper.count; at-- > 0;)
        if (!process_is_exiting(keeper.owners[at].pid))
            remove_owner(at);
}

static void hold_rings(pid_t job)
{
    struct stat file;
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    keeper.saver_exits = signalfd(-1, &exits, SFD_NONBLOCK | SFD_CLOEXEC);
    keeper.job = job;
    keeper.job_watch = process_watch(job);
    keeper.holds_stream = fstat(STDERR_FILENO, &file) == 0 && !S_ISREG(file.st_mode);
    while (keeper.job != 0 || keeper.count > 0 || keeper.savers.count > 0) {
        release_standard_error();
        wait_and_serve();
        accept_all();
        reap_savers();
        if (keeper.job != 0)
            sidecar_restore_socket(keeper.options.sockets, keeper.name, &keeper.listener,
                                   accept_all);
        else if (sidecars_are_under_init())
            abandon_living_owners();
    }
    unlink(keeper.path);
}

int ring_keeper_start(const struct crash_options *options, struct error *error)
{
    keeper.options = *options;
    snprintf(keeper.name, sizeof keeper.name, "%s.flight", options->job);
    int err = path_format(keeper.path, "%s/%s", options->sockets, keeper.name);
    keeper.listener = err ? err : sidecar_make_socket(options->sockets, keeper.name);
    if (keeper.listener < 0)
        return error_system(error, keeper.listener, "cannot make a socket in %s", options->sockets);
    struct sidecar sidecar = {"sidetrace-rings", hold_rings, {keeper.listener, STDERR_FILENO, -1}};
    if (sidecar_fork(&sidecar, error) == 0)
        setenv(KEEPER_VARIABLE, keeper.name, 1);
    else
        unlink(keeper.path);
    close(keeper.listener);
    return error->code;
}
