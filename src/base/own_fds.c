#include "base/own_fds.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/util.h"

/* Below 64, where the kernel's first table of descriptors ends: growing that can stall a job. */
enum { FIRST_KEPT_FD = 48 };

/* Each holds an identity above a descriptor, or 0. They order nothing. */
static _Atomic uint64_t owned[1024];

/* Never 0, except for a descriptor that is not open. */
static uint32_t identity_of(int fd)
{
    /* Unlike fstat, this does not wait for a network file system. */
    struct statx status;
    struct stat fallback;
    uint64_t key[2] = {0};
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &status) == 0) {
        key[0] = makedev(status.stx_dev_major, status.stx_dev_minor);
        key[1] = status.stx_ino;
    } else if (fstat(fd, &fallback) == 0) {
        key[0] = fallback.st_dev;
        key[1] = fallback.st_ino;
    } else {
        return 0;
    }
    return (uint32_t)hash_text((struct text){(const char *)key, sizeof key}) | 1;
}

static uint64_t entry_of(struct own_fd own)
{
    return (uint64_t)own.identity << 32 | (uint32_t)own.fd;
}

static void replace(uint64_t before, uint64_t after)
{
    for (size_t at = 0; at < COUNT_OF(owned); at++) {
        uint64_t expected = before;
        if (atomic_compare_exchange_strong(&owned[at], &expected, after))
            return;
    }
}

struct own_fd own_fd_adopt(int fd)
{
    KEEP_ERRNO();
    struct own_fd own = {fd, fd >= 0 ? identity_of(fd) : 0};
    if (fd >= 0)
        replace(0, entry_of(own));
    return own;
}

struct own_fd own_fd_keep(int fd)
{
    KEEP_ERRNO();
    int moved = fd >= 0 && fd < FIRST_KEPT_FD ? fcntl(fd, F_DUPFD_CLOEXEC, FIRST_KEPT_FD) : -1;
    if (moved >= 0)
        close(fd);
    return own_fd_adopt(moved >= 0 ? moved : fd);
}

bool own_fd_is_intact(struct own_fd own)
{
    return own.fd >= 0 && identity_of(own.fd) == own.identity;
}

void own_fd_share(struct own_fd own)
{
    if (own.fd >= 0)
        replace(entry_of(own), 0);
}

int own_fd_close(struct own_fd *own)
{
    own_fd_share(*own);
    int err = own_fd_is_intact(*own) && close(own->fd) != 0 ? -errno : 0;
    *own = NO_FD;
    return err;
}

void own_fds_close_in_child(void)
{
    for (size_t at = 0; at < COUNT_OF(owned); at++) {
        uint64_t entry = atomic_load(&owned[at]);
        if (entry != 0)
            own_fd_close(&(struct own_fd){(int)(uint32_t)entry, (uint32_t)(entry >> 32)});
    }
}
