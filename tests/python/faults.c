/* Preloaded into a job, this stands in for hardware that the tests cannot have: storage that stalls
 * or is over its quota, a wall clock that is stepped, and a scheduler that neglects one thread.
 * Files in the working directory switch it.
 * It also lets a thread that replays a trace set its own monotonic clock. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static char directory[2048] = ".";

/* The processes that `sidetrace run` leaves beside a job change theirs. */
__attribute__((constructor)) static void note_directory(void)
{
    if (!getcwd(directory, sizeof directory))
        directory[0] = '\0';
}

static int is_on(const char *fault)
{
    int before = errno;
    char path[2 * sizeof directory];
    snprintf(path, sizeof path, "%s/%s", directory, fault);
    int exists = access(path, F_OK) == 0;
    errno = before;
    return exists;
}

static int is_in_storage(int fd)
{
    char link[32];
    char path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/storage/");
}

__attribute__((visibility("default"))) ssize_t write(int fd, const void *buf, size_t n)
{
    while (is_on("stalled") && is_in_storage(fd)) {
        unlink("nobody-waits");
        usleep(1000);
    }
    if (!is_on("over-quota") || !is_in_storage(fd))
        return syscall(SYS_write, fd, buf, n);
    errno = EDQUOT;
    return -1;
}

/* A worker that joins a capture draws an id for it, after it has told its parent. */
__attribute__((visibility("default"))) ssize_t getrandom(void *buffer, size_t length,
                                                         unsigned flags)
{
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    if (strcmp(thread, "sidetrace-child") == 0 && is_on("hold-join")) {
        close(creat("join-is-held", 0600));
        while (is_on("hold-join"))
            usleep(1000);
    }
    return syscall(SYS_getrandom, buffer, length, flags);
}

static _Thread_local long thread_clock_ns;

__attribute__((visibility("default"))) void set_thread_clock(long now_ns)
{
    thread_clock_ns = now_ns;
}

__attribute__((visibility("default"))) int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    if (clock_id == CLOCK_REALTIME)
        tp->tv_sec += 3600L * (is_on("clock-ahead") - is_on("clock-behind"));
    if (clock_id == CLOCK_MONOTONIC && thread_clock_ns != 0)
        *tp = (struct timespec){thread_clock_ns / 1000000000, thread_clock_ns % 1000000000};
    return result;
}
