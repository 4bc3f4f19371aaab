#include "base/safe_read.h"

#include <fcntl.h>
#include <unistd.h>

static _Thread_local pid_t remembered_pid;

void safe_read_remember_pid(void)
{
    remembered_pid = getpid();
}

/* For sandboxes that refuse process_vm_readv. */
static ssize_t read_through_proc(char *to, const struct iovec *ranges, size_t count)
{
    int fd = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    ssize_t total = 0;
    for (const struct iovec *range = ranges; range < ranges + count; range++) {
        ssize_t got = pread(fd, to + total, range->iov_len, (off_t)(uintptr_t)range->iov_base);
        total += MAX(got, 0);
        if (got != (ssize_t)range->iov_len)
            break;
    }
    close(fd);
    return total;
}

size_t safe_read_ranges(void *to, const struct iovec *ranges, size_t count)
{
    KEEP_ERRNO();
    struct iovec whole = {to, 0};
    for (size_t at = 0; at < count; at++)
        whole.iov_len += ranges[at].iov_len;
    pid_t pid = remembered_pid != 0 ? remembered_pid : getpid();
    ssize_t got = count > 0 ? process_vm_readv(pid, &whole, 1, ranges, count, 0) : 0;
    if (got < 0 && (errno == ENOSYS || errno == EPERM))
        got = read_through_proc(to, ranges, count);
    return (size_t)MAX(got, 0);
}

size_t safe_read(void *to, uintptr_t from, size_t size)
{
    struct iovec range = safe_range(from, size);
    return safe_read_ranges(to, &range, 1);
}
