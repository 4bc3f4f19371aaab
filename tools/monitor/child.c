#include "monitor/child.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"

enum { LOOK_EVERY_US = 10000, MAX_OUTPUT = 64 * MIB };

/* Other threads run, so only what is safe in a signal handler. */
static void become(const struct child *child, int input, int output)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setpgid(0, 0);
    if (dup2(input, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
        dup2(output, STDERR_FILENO) >= 0) {
        (void)!chdir(child->directory);
        execve(child->words[0], child->words, child->environment);
    }
    _exit(127);
}

static int await(pid_t pid, int64_t timeout_ns)
{
    int status = 0;
    for (int64_t began_ns = monotonic_ns(); waitpid(pid, &status, WNOHANG) == 0;) {
        if (monotonic_ns() - began_ns > timeout_ns) {
            kill(-pid, SIGKILL);
            waitpid(pid, NULL, 0);
            return -ETIMEDOUT;
        }
        usleep(LOOK_EVERY_US);
    }
    return status;
}

/* Through files in memory, which unlike pipes make neither side wait. */
int child_run(const struct child *child)
{
    int input = memfd_create("input", MFD_CLOEXEC);
    int output = child->output ? memfd_create("output", MFD_CLOEXEC) : STDERR_FILENO;
    bool is_ready = input >= 0 && output >= 0 &&
                    write_all(input, child->input.bytes, child->input.length) == 0 &&
                    lseek(input, 0, SEEK_SET) == 0;
    pid_t pid = is_ready ? fork() : -1;
    if (pid == 0)
        become(child, input, output);
    int status = pid < 0 ? -errno : await(pid, child->timeout_ns);
    char piece[4 * KIB];
    for (ssize_t got = 1; child->output && got > 0 && child->output->length < MAX_OUTPUT;) {
        got = pread(output, piece, sizeof piece, (off_t)child->output->length);
        buffer_add(child->output, piece, (size_t)MAX(got, 0));
        got *= !child->output->failed;
    }
    if (input >= 0)
        close(input);
    if (child->output && output >= 0)
        close(output);
    return status;
}
