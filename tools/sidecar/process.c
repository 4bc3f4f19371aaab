#include "sidecar/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "base/syscalls.h"

enum { STAT_FLAGS = 9, PROCESS_IS_EXITING = 4 }; /* a field of /proc/PID/stat, and a flag in it */
enum { SHORT_PATH = 64 };

int process_watch(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

bool process_is_gone(pid_t pid)
{
    return kill(pid, 0) != 0 && errno == ESRCH;
}

/* /proc may be that of an outer namespace, where processes have other numbers. */
static long number_in_proc(pid_t pid)
{
    char path[SHORT_PATH];
    char facts[512] = "";
    int watch = process_watch(pid);
    if (watch < 0)
        return errno == ESRCH ? -1 : pid;
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", watch);
    read_small_file(path, facts, sizeof facts, NULL);
    close(watch);
    const char *line = strstr(facts, "\nPid:");
    return line ? strtol(line + strlen("\nPid:"), NULL, 10) : pid;
}

int process_read_file(pid_t pid, const char *name, char *contents, size_t size)
{
    char path[SHORT_PATH];
    snprintf(path, sizeof path, "/proc/%ld/%s", number_in_proc(pid), name);
    return read_small_file(path, contents, size, NULL);
}

const char *process_stat_field(const char *stat, int number)
{
    const char *field = strrchr(stat, ')'); /* the second is a name, which may hold anything */
    for (int passed = 2; field && passed < number; passed++)
        field = strchr(field + 1, ' ');
    return field ? field + 1 : NULL;
}

bool process_is_exiting(pid_t pid)
{
    char stat[1024];
    const char *field = process_read_file(pid, "stat", stat, sizeof stat) == 0
                            ? process_stat_field(stat, STAT_FLAGS)
                            : NULL;
    return !field || (strtoul(field, NULL, 10) & PROCESS_IS_EXITING);
}

/* By the links' text: a stat of another's files could wait for a network file system. */
bool process_shares_file(pid_t pid, int fd)
{
    char path[SHORT_PATH];
    char ours[PATH_MAX];
    char theirs[PATH_MAX];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(path, ours, sizeof ours);
    snprintf(path, sizeof path, "/proc/%ld/fd", number_in_proc(pid));
    DIR *directory = length > 0 ? opendir(path) : NULL;
    if (!directory)
        return false;
    int links = dirfd(directory);
    bool is_shared = false;
    for (const struct dirent *entry; links >= 0 && !is_shared && (entry = readdir(directory));)
        is_shared = readlinkat(links, entry->d_name, theirs, sizeof theirs) == length &&
                    memcmp(ours, theirs, (size_t)length) == 0;
    closedir(directory);
    return is_shared;
}

void redirect_to_null(int fd)
{
    int null = open("/dev/null", O_RDWR);
    if (null < 0) {
        close(fd);
    } else if (null != fd) {
        dup2(null, fd);
        close(null);
    }
}

static bool is_among(long fd, const int *kept, size_t count)
{
    for (size_t at = 0; at < count; at++)
        if (kept[at] == fd)
            return true;
    return false;
}

void close_descriptors_except(const int *kept, size_t count)
{
    DIR *directory = opendir("/proc/self/fd");
    if (directory) {
        for (const struct dirent *entry; (entry = readdir(directory));) {
            long fd = strtol(entry->d_name, NULL, 10);
            if (fd > STDERR_FILENO && fd != dirfd(directory) && !is_among(fd, kept, count))
                close((int)fd);
        }
        closedir(directory);
    } else {
        for (long fd = MIN(sysconf(_SC_OPEN_MAX), 1 << 20); --fd > STDERR_FILENO;)
            if (!is_among(fd, kept, count))
                close((int)fd);
    }
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (!is_among(fd, kept, count))
            redirect_to_null(fd);
}
