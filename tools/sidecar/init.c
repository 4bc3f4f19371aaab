#include "sidecar/init.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sidecar/process.h"

enum { SIDECARS_TIMEOUT_MS = 5 * 60 * 1000, EXIT_BY_SIGNAL = 128 };

static uint64_t mask_in(const char *status, const char *key)
{
    const char *line = strstr(status, key);
    return line ? strtoull(line + strlen(key), NULL, 16) : UINT64_MAX;
}

static uint64_t caught_or_blocked(pid_t job)
{
    char status[16 * KIB] = "";
    process_read_file(job, "status", status, sizeof status);
    return mask_in(status, "\nSigCgt:") | mask_in(status, "\nSigBlk:");
}

/* While a thread is in sigwait, the signals that it waits for do not show as blocked. */
static uint64_t awaited_now(pid_t job)
{
    char call[256];
    char *arguments;
    if (process_read_file(job, "syscall", call, sizeof call) != 0)
        return process_read_file(job, "wchan", call, sizeof call) == 0 &&
                       strstr(call, "sigtimedwait")
                   ? UINT64_MAX
                   : 0;
    if (strtol(call, &arguments, 10) != SYS_rt_sigtimedwait)
        return 0;
    uint64_t set;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the job */
    struct iovec theirs = {(void *)(uintptr_t)strtoull(arguments, NULL, 16), sizeof set};
    return process_vm_readv(job, &(struct iovec){&set, sizeof set}, 1, &theirs, 1, 0) > 0
               ? set
               : UINT64_MAX;
}

/* The kernel drops a signal to a first process that has made no provision for it. */
static void forward(pid_t job, const siginfo_t *info)
{
    static uint64_t awaited; /* kept, since a wait that a signal has just ended cannot be seen */
    uint64_t wanted = caught_or_blocked(job);
    awaited |= awaited_now(job);
    wanted |= awaited | caught_or_blocked(job);
    if (info->si_signo != SIGCONT && !(wanted >> (info->si_signo - 1) & 1))
        return;
    if (info->si_code == SI_QUEUE)
        sigqueue(job, info->si_signo, info->si_value);
    else
        kill(job, info->si_signo);
}

/* Whether the sidecars can tell that it has ended while it is a zombie. */
static bool can_be_watched(pid_t job)
{
    int watch = process_watch(job);
    return watch >= 0 && close(watch) == 0;
}

/* A child that has exited or stopped, and is still to be waited for. */
static bool peek_at_child(siginfo_t *child)
{
    child->si_pid = 0;
    return waitid(P_ALL, 0, child, WEXITED | WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
           child->si_pid != 0;
}

/* Leaves the job a zombie if it can, so that the ring's keeper can read how it ended. */
static int wait_for_job(pid_t job, const sigset_t *signals)
{
    for (;;) {
        for (siginfo_t child; peek_at_child(&child);) {
            bool is_job = child.si_pid == job;
            if (is_job && child.si_code != CLD_STOPPED && child.si_code != CLD_TRAPPED) {
                if (!can_be_watched(job))
                    waitpid(job, NULL, WNOHANG);
                return child.si_status + (child.si_code == CLD_EXITED ? 0 : EXIT_BY_SIGNAL);
            }
            waitid(P_PID, (id_t)child.si_pid, &(siginfo_t){0},
                   WNOHANG | WSTOPPED | (is_job ? 0 : WEXITED));
            /* Ctrl-Z does not stop a first process, and no shell would continue this one. */
            if (is_job && child.si_status == SIGTSTP)
                kill(getpgid(job) == job ? -job : job, SIGCONT);
        }
        siginfo_t info;
        if (sigwaitinfo(signals, &info) > 0 && (info.si_signo != SIGCHLD || info.si_code <= 0))
            forward(job, &info);
    }
}

static _Noreturn void run_init(pid_t job, int sidecars, const sigset_t *signals)
{
    close_descriptors_except(&sidecars, 1);
    (void)!chdir("/");
    prctl(PR_SET_NAME, "sidetrace-init");
    int status = wait_for_job(job, signals);
    poll(&(struct pollfd){sidecars, POLLIN, 0}, 1, SIDECARS_TIMEOUT_MS);
    _exit(status);
}

/* With the terminal, if the group that it leaves had that. SIGTTOU must be blocked. */
static void lead_new_group(void)
{
    int terminal = open("/dev/tty", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    bool is_foreground = terminal >= 0 && tcgetpgrp(terminal) == getpgrp();
    if (setpgid(0, 0) == 0 && is_foreground)
        tcsetpgrp(terminal, getpid());
    if (terminal >= 0)
        close(terminal);
}

int init_fork_job(struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_system(error, -errno, "cannot make a pipe");
    sigset_t all;
    sigset_t mask;
    struct sigaction on_child;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &on_child);
    /* The two must not share a group, or the job would get Ctrl-C twice. */
    bool is_leader = getpgrp() == getpid();
    pid_t job = fork();
    if (job > 0) {
        if (!is_leader)
            setpgid(0, 0);
        run_init(job, ends[0], &all);
    }
    if (job < 0) {
        error_system(error, -errno, "cannot start a process");
        close(ends[1]);
    } else if (is_leader) {
        lead_new_group();
    }
    close(ends[0]);
    sigaction(SIGCHLD, &on_child, NULL);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    return job < 0 ? error->code : ends[1];
}
