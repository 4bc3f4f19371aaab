#include "sidecar/exit_status.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include "sidecar/process.h"

enum { DYING_TIMEOUT_MS = 2000 };
enum { STAT_STATE = 3, STAT_WCHAN = 35, STAT_EXIT_CODE = 52 }; /* fields of /proc/PID/stat */

/* The kernel's struct pidfd_info, which older headers lack. */
struct pidfd_facts {
    uint64_t mask;
    uint64_t cgroup;
    uint32_t ids[11];
    int32_t status;
};

#define GET_PIDFD_FACTS _IOWR(0xff, 11, struct pidfd_facts)
enum { FACT_EXIT = 1 << 3 };

/* Known only once the parent has waited. */
static int status_from_pidfd(int watch)
{
    struct pidfd_facts facts = {.mask = FACT_EXIT};
    return watch >= 0 && ioctl(watch, GET_PIDFD_FACTS, &facts) == 0 && (facts.mask & FACT_EXIT)
               ? facts.status
               : STATUS_UNKNOWN;
}

/* Known only until then. */
static int status_from_proc(pid_t pid)
{
    char stat[2048];
    if (process_read_file(pid, "stat", stat, sizeof stat) != 0)
        return STATUS_UNKNOWN;
    const char *state = process_stat_field(stat, STAT_STATE);
    const char *wchan = process_stat_field(stat, STAT_WCHAN);
    const char *code = process_stat_field(stat, STAT_EXIT_CODE);
    if (!state || !wchan || !code)
        return STATUS_UNKNOWN;
    /* Whoever may not trace the process is shown 0 in both fields. */
    int status = (int)strtol(code, NULL, 10);
    return status != 0 || (*state == 'Z' && *wchan != '0') ? status : STATUS_UNKNOWN;
}

int exit_status_read(pid_t pid, int watch)
{
    int of_pid = status_from_proc(pid);
    int of_watch = status_from_pidfd(watch); /* last, for a parent that waits in between */
    return of_watch != STATUS_UNKNOWN ? of_watch : of_pid;
}

int exit_status_await(pid_t pid, int watch)
{
    if (watch >= 0)
        poll(&(struct pollfd){watch, POLLIN, 0}, 1, DYING_TIMEOUT_MS);
    return exit_status_read(pid, watch);
}

#define NAMED(signal) [signal] = #signal

/* Those that end a process. libc's own table needs glibc 2.32. */
static const char *const signal_names[NSIG] = {
    NAMED(SIGHUP),    NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),  NAMED(SIGTRAP),
    NAMED(SIGABRT),   NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL), NAMED(SIGUSR1),
    NAMED(SIGSEGV),   NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM),
    NAMED(SIGSTKFLT), NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGPROF), NAMED(SIGVTALRM),
    NAMED(SIGIO),     NAMED(SIGPWR),  NAMED(SIGSYS),
};

void exit_status_describe(char *text, size_t size, int status)
{
    int number = WTERMSIG(status);
    if (status == STATUS_UNKNOWN)
        snprintf(text, size,
                 "The process died of a signal or by _exit; the system did not tell which.");
    else if (WIFEXITED(status))
        snprintf(text, size, "The process called _exit with status %d.", WEXITSTATUS(status));
    else if (number < NSIG && signal_names[number])
        snprintf(text, size, "The process was killed by %s (%d).", signal_names[number], number);
    else
        snprintf(text, size, "The process was killed by signal %d.", number);
}
