#include "protocol/sockets.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/files.h"

static uid_t first_user;

__attribute__((constructor(101))) static void note_user(void)
{
    first_user = geteuid();
}

bool sockets_directory_is_chosen(void)
{
    const char *chosen = getenv("SIDETRACE_DIR");
    return chosen && *chosen;
}

int sockets_directory_name(char directory[PATH_MAX], struct error *error)
{
    /* Not TMPDIR or XDG_RUNTIME_DIR: a batch job and a login shell have different ones. */
    const char *chosen = getenv("SIDETRACE_DIR");
    int err = chosen && *chosen ? path_absolute(directory, chosen)
                                : path_format(directory, "/tmp/sidetrace-%u", geteuid());
    return err ? error_system(error, err, "cannot use SIDETRACE_DIR") : 0;
}

int sockets_directory(char directory[PATH_MAX], bool create, struct error *error)
{
    int err = sockets_directory_name(directory, error);
    return err ? err
               : sockets_directory_check(directory, sockets_directory_is_chosen(), create, error);
}

int sockets_directory_check(const char *directory, bool is_chosen, bool create, struct error *error)
{
    char inside[PATH_MAX];
    if (path_format(inside, "%s/", directory) != 0)
        return error_system(error, -ENAMETOOLONG, "cannot use SIDETRACE_DIR");
    if (create && make_parent_directories(inside, 0700, error) != 0)
        return error->code;
    struct stat status;
    if ((is_chosen ? stat(directory, &status) : lstat(directory, &status)) != 0)
        return error_system(error, -errno, "cannot use %s", directory);
    if (!is_chosen &&
        (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077)))
        return error_set(
            error, -EPERM,
            "%s is not a private directory of this user; remove it, or set SIDETRACE_DIR",
            directory);
    return 0;
}

/* Hosts may share the directory, so a name begins with its host. Returns the length. */
static size_t name_prefix(char name[SOCKET_NAME_SIZE])
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    return (size_t)snprintf(name, SOCKET_NAME_SIZE, "%08x-", (unsigned)hash_text(text_of(host)));
}

void socket_name_for(char name[SOCKET_NAME_SIZE], int attempt)
{
    size_t length = name_prefix(name);
    if (attempt == 0)
        snprintf(name + length, SOCKET_NAME_SIZE - length, "%d.sock", getpid());
    else
        snprintf(name + length, SOCKET_NAME_SIZE - length, "%d-%d.sock", getpid(), attempt);
}

int socket_name_pid(const char *name)
{
    char prefix[SOCKET_NAME_SIZE];
    size_t length = name_prefix(prefix);
    if (strncmp(name, prefix, length) != 0)
        return 0;
    char *rest;
    long pid = strtol(name + length, &rest, 10);
    if (*rest == '-')
        rest += 1 + strspn(rest + 1, "0123456789");
    return strlen(name) < SOCKET_NAME_SIZE && strcmp(rest, ".sock") == 0 && pid > 0 && pid < INT_MAX
               ? (int)pid
               : 0;
}

/* Binds or connects a new socket. A path too long for an address is reached through /proc. */
static int open_socket(const char *directory, const char *name, bool is_server)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int directory_fd = -1;
    if ((size_t)snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", directory, name) >=
        sizeof address.sun_path) {
        if ((directory_fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
            return -errno;
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%.64s", directory_fd,
                 name);
    }
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const struct sockaddr *generic = (const struct sockaddr *)&address;
    bool is_open = fd >= 0 && (is_server ? bind(fd, generic, sizeof address)
                                         : connect(fd, generic, sizeof address)) == 0;
    int result = is_open ? fd : -errno;
    if (!is_open && fd >= 0)
        close(fd);
    if (directory_fd >= 0)
        close(directory_fd);
    return result;
}

int socket_listen(const char *directory, const char *name)
{
    int fd = open_socket(directory, name, true);
    if (fd < 0 || listen(fd, SOMAXCONN) == 0)
        return fd;
    int err = -errno;
    close(fd);
    return err;
}

int socket_connect(const char *directory, const char *name)
{
    int fd = open_socket(directory, name, false);
    char path[PATH_MAX];
    if (fd == -ECONNREFUSED && path_format(path, "%s/%s", directory, name) == 0)
        unlink(path);
    if (fd < 0 || socket_peer_is_same_user(fd))
        return fd;
    close(fd);
    return -EACCES;
}

static struct ucred peer_of(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}

bool socket_peer_is_same_user(int fd)
{
    uid_t user = peer_of(fd).uid;
    return user == geteuid() || user == first_user;
}

int socket_peer_pid(int fd)
{
    return peer_of(fd).pid;
}
