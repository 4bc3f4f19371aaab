#include "protocol/restore.h"

#include <inttypes.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/files.h"
#include "protocol/sockets.h"

#define RESTORE_TIMEOUT_NS SECOND
enum { PREFIX_SIZE = 32 };

/* An address is "sidetrace/DIRECTORY_HASH/SOCKET_NAME/TIME". */
static void format_prefix(char prefix[PREFIX_SIZE], const char *directory)
{
    size_t length = strlen(directory);
    while (length > 1 && directory[length - 1] == '/')
        length--;
    snprintf(prefix, PREFIX_SIZE, "sidetrace/%016" PRIx64 "/",
             hash_text((struct text){directory, length}));
}

static int open_abstract(const char *name, bool is_server)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = MIN(strlen(name), sizeof address.sun_path - 1);
    memcpy(address.sun_path + 1, name, length);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    const struct sockaddr *generic = (const struct sockaddr *)&address;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (is_server ? bind(fd, generic, size) == 0 && listen(fd, SOMAXCONN) == 0
                  : connect(fd, generic, size) == 0)
        return fd;
    int err = -errno;
    close(fd);
    return err;
}

int restore_listen(const char *directory, const char *name)
{
    char prefix[PREFIX_SIZE];
    char address[PREFIX_SIZE + 2 * SOCKET_NAME_SIZE];
    format_prefix(prefix, directory);
    snprintf(address, sizeof address, "%s%s/%" PRIx64, prefix, name, (uint64_t)monotonic_ns());
    return open_abstract(address, true);
}

static bool is_missing(const char *directory, const char *after_prefix)
{
    char name[SOCKET_NAME_SIZE];
    char path[PATH_MAX];
    copy_text(name, sizeof name, (struct text){after_prefix, strcspn(after_prefix, "/")});
    return socket_name_pid(name) != 0 && path_format(path, "%s/%s", directory, name) == 0 &&
           access(path, F_OK) != 0 && errno == ENOENT;
}

/* The job closes the connection when its socket is back. */
static void ask(const char *address, int64_t deadline_ns)
{
    int fd = open_abstract(address, false);
    if (fd < 0)
        return;
    int64_t left_ns = deadline_ns - monotonic_ns();
    if (socket_peer_is_same_user(fd))
        poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)(MAX(left_ns, 0) / MILLISECOND));
    close(fd);
}

void restore_missing_sockets(const char *directory)
{
    char prefix[PREFIX_SIZE];
    format_prefix(prefix, directory);
    FILE *sockets = fopen("/proc/net/unix", "re");
    if (!sockets)
        return;
    int64_t deadline_ns = monotonic_ns() + RESTORE_TIMEOUT_NS;
    for (char line[256]; fgets(line, sizeof line, sockets);) {
        *strchrnul(line, '\n') = '\0';
        const char *address = strstr(line, prefix);
        if (address && is_missing(directory, address + strlen(prefix)))
            ask(address, deadline_ns);
    }
    fclose(sockets);
}
