#include "base/safe_read.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

/* For sandboxes that refuse process_vm_readv. */
static ssize_t read_through_proc(void *to, uintptr_t from, size_t size)
{
    int fd = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    ssize_t got = pread(fd, to, size, (off_t)from);
    close(fd);
    return got;
}

size_t safe_read(void *to, uintptr_t from, size_t size)
{
    KEEP_ERRNO();
    struct iovec source = {(void *)from, size}; /* NOLINT(performance-no-int-to-ptr) */
    ssize_t got = process_vm_readv(getpid(), &(struct iovec){to, size}, 1, &source, 1, 0);
    if (got < 0 && (errno == ENOSYS || errno == EPERM))
        got = read_through_proc(to, from, size);
    return (size_t)MAX(got, 0);
}
