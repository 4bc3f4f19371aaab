#include "protocol/sockets.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/files.h"

enum { NAME_SIZE = 80 };

static bool is_folder_chosen(void)
{
    const char *chosen = getenv("SIDETRACE_DIR");
    return chosen && *chosen;
}

int sockets_folder_name(char folder[PATH_MAX], struct fault *fault)
{
    /* Not TMPDIR or XDG_RUNTIME_DIR: a batch job and a login shell have different ones. */
    const char *chosen = getenv("SIDETRACE_DIR");
    int err = chosen && *chosen ? path_absolute(folder, chosen)
                                : path_format(folder, "/tmp/sidetrace-%u", geteuid());
    return err ? fault_system(fault, err, "cannot use SIDETRACE_DIR") : 0;
}

int sockets_folder(char folder[PATH_MAX], bool create, struct fault *fault)
{
    bool is_chosen = is_folder_chosen();
    char inside[PATH_MAX];
    if (sockets_folder_name(folder, fault) != 0)
        return fault->code;
    if (path_format(inside, "%s/", folder) != 0)
        return fault_system(fault, -ENAMETOOLONG, "cannot use SIDETRACE_DIR");
    if (create && make_parent_folders(inside, 0700, fault) != 0)
        return fault->code;
    struct stat status;
    if ((is_chosen ? stat(folder, &status) : lstat(folder, &status)) != 0)
        return fault_system(fault, -errno, "cannot use %s", folder);
    if (!is_chosen &&
        (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077)))
        return fault_set(fault, -EPERM,
                         "%s is not a private folder of this user; remove it, or set SIDETRACE_DIR",
                         folder);
    return 0;
}

/* Hosts may share the folder, so a name begins with its host. Returns the length. */
static size_t name_prefix(char name[NAME_SIZE])
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    return (size_t)snprintf(name, NAME_SIZE, "%08x-", (unsigned)hash_text(text_of(host)));
}

int socket_name_pid(const char *name)
{
    char prefix[NAME_SIZE];
    size_t length = name_prefix(prefix);
    if (strncmp(name, prefix, length) != 0)
        return 0;
    char *rest;
    long pid = strtol(name + length, &rest, 10);
    return strcmp(rest, ".sock") == 0 && pid > 0 && pid < INT_MAX ? (int)pid : 0;
}

/* Binds or connects a new socket. A path too long for an address is reached through /proc. */
static int open_socket(const char *folder, const char *name, bool is_server)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int folder_fd = -1;
    if ((size_t)snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", folder, name) >=
        sizeof address.sun_path) {
        if ((folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
            return -errno;
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%.64s", folder_fd,
                 name);
    }
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const struct sockaddr *generic = (const struct sockaddr *)&address;
    bool is_open = fd >= 0 && (is_server ? bind(fd, generic, sizeof address)
                                         : connect(fd, generic, sizeof address)) == 0;
    int result = is_open ? fd : -errno;
    if (!is_open && fd >= 0)
        close(fd);
    if (folder_fd >= 0)
        close(folder_fd);
    return result;
}

int socket_listen(const char *folder, char path[PATH_MAX], struct fault *fault)
{
    /* It gets its name only once it listens, or a client could take it for a dead job's. */
    char name[NAME_SIZE];
    char new_path[PATH_MAX];
    size_t length = name_prefix(name);
    if (path_format(path, "%s/%s%d.sock", folder, name, getpid()) != 0)
        return fault_system(fault, -ENAMETOOLONG, "cannot make a socket in %s", folder);
    snprintf(name + length, sizeof name - length, "%d.new", getpid());
    path_format(new_path, "%s/%s", folder, name);
    unlink(new_path);
    int fd = open_socket(folder, name, true);
    if (fd >= 0 && chmod(new_path, 0600) == 0 && listen(fd, SOMAXCONN) == 0 &&
        rename(new_path, path) == 0)
        return fd;
    int err = fault_system(fault, fd < 0 ? fd : -errno, "cannot make a socket in %s", folder);
    if (fd >= 0)
        close(fd);
    unlink(new_path);
    return err;
}

int socket_listen_as(const char *folder, const char *name)
{
    int fd = open_socket(folder, name, true);
    if (fd < 0 || listen(fd, SOMAXCONN) == 0)
        return fd;
    int err = -errno;
    close(fd);
    return err;
}

int socket_connect(const char *folder, const char *name)
{
    int fd = open_socket(folder, name, false);
    char path[PATH_MAX];
    if (fd == -ECONNREFUSED && path_format(path, "%s/%s", folder, name) == 0)
        unlink(path);
    if (fd < 0 || socket_peer_is_same_user(fd))
        return fd;
    close(fd);
    return -EACCES;
}

int socket_connect_to(const char *folder, int64_t pid)
{
    char name[NAME_SIZE];
    size_t length = name_prefix(name);
    snprintf(name + length, sizeof name - length, "%d.sock", (int)pid);
    return socket_connect(folder, name);
}

bool socket_peer_is_same_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}
