/* A child that is cloned with no exit signal is hidden from wait(), but exec gives it SIGCHLD back.
 * So such a child, the intermediate, starts the program and exits, which leaves it an orphan. */
#include "detached.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/own_fds.h"
#include "base/util.h"

enum { STACK_SIZE = 128 * KIB, LOOK_EVERY_MS = 200 };

struct launch {
    char *const *command;
    char *const *environment;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    pid_t job;
    bool must_reap; /* an orphan would become the job's child, so the intermediate stays */
    pid_t program;
    int err;
};

static bool adopts_orphans(void)
{
    int is_subreaper = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    return is_subreaper || getpid() == 1;
}

static int spawn_program(void *argument)
{
    struct launch *launch = argument;
    launch->err = -posix_spawn(&launch->program, launch->command[0], &launch->actions,
                               &launch->attributes, launch->command, launch->environment);
    if (launch->err == 0 && launch->must_reap)
        waitpid(launch->program, NULL, 0);
    return 0;
}

/* It shares the job's memory and descriptors, and must not keep them once the job has gone. */
static int run_intermediate(void *argument)
{
    const struct launch *launch = argument;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return getppid() == launch->job ? spawn_program(argument) : 0;
}

/* This thread sleeps until the intermediate has ended, since they share thread-local storage. */
static void spawn_through_intermediate(struct launch *launch)
{
    char *stack = malloc(STACK_SIZE);
    if (!stack) {
        launch->err = -ENOMEM;
        return;
    }
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t intermediate =
        clone(run_intermediate, stack + STACK_SIZE, CLONE_VM | CLONE_VFORK | CLONE_FILES, launch);
    if (intermediate > 0) {
        waitpid(intermediate, NULL, __WCLONE);
    } else if (errno == EINVAL) { /* qemu-user, in which images are built, has no such clone */
        launch->must_reap = true;
        spawn_program(launch);
    } else {
        launch->err = -errno;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(stack);
}

static void start(struct launch *launch, int output)
{
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_init(&launch->attributes);
    posix_spawnattr_setsigmask(&launch->attributes, &signals);
    sigaddset(&signals, SIGCHLD); /* where it is ignored, a child's status cannot be had */
    posix_spawnattr_setsigdefault(&launch->attributes, &signals);
    posix_spawnattr_setflags(&launch->attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&launch->actions);
    posix_spawn_file_actions_adddup2(&launch->actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&launch->actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&launch->actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    spawn_through_intermediate(launch);
    posix_spawn_file_actions_destroy(&launch->actions);
    posix_spawnattr_destroy(&launch->attributes);
}

/* The end of the pipe is not enough: the job may have closed it, or forked with it open. */
static void await_answer(struct own_fd from, pid_t program, char *answer, size_t size)
{
    for (bool is_running = true; is_running;) {
        is_running = kill(program, 0) == 0;
        struct pollfd readable = {own_fd_is_intact(from) ? from.fd : -1, POLLIN, 0};
        if (poll(&readable, 1, is_running ? LOOK_EVERY_MS : 0) > 0 && own_fd_is_intact(from)) {
            ssize_t length = read(from.fd, answer, size - 1);
            answer[MAX(length, 0)] = '\0';
            return;
        }
    }
}

int detached_run(char *const *command, char *const *environment, char *answer, size_t size)
{
    answer[0] = '\0';
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return -errno;
    struct own_fd reader = own_fd_keep(ends[0]);
    struct own_fd writer = own_fd_keep(ends[1]);
    struct launch launch = {.command = command,
                            .environment = environment,
                            .job = getpid(),
                            .must_reap = adopts_orphans(),
                            .err = -ECHILD};
    start(&launch, writer.fd);
    own_fd_close(&writer);
    if (launch.err == 0)
        await_answer(reader, launch.program, answer, size);
    own_fd_close(&reader);
    return launch.err;
}
