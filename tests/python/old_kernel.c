/* Preloaded: as before Linux 6.13, a pidfd answers no ioctl. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PIDFD_IOCTLS = 0xff };

int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != PIDFD_IOCTLS)
        return (int)syscall(SYS_ioctl, fd, request, argument);
    errno = ENOTTY;
    return -1;
}
