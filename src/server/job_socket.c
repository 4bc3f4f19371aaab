#include "server/job_socket.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "protocol/restore.h"

enum { MAX_NAMES = 1024 };

static uint64_t inode_of(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 ? status.st_ino : 0;
}

/* -EEXIST if a living process has that name. */
static int take_name(const struct job_socket *socket, const char *from, const char *name)
{
    char path[PATH_MAX];
    if (path_format(path, "%s/%s", socket->directory, name) != 0)
        return -ENAMETOOLONG;
    int holder = socket_connect(socket->directory, name); /* this removes a dead one's file */
    if (holder >= 0)
        close(holder);
    if (holder != -ENOENT && holder != -ECONNREFUSED)
        return -EEXIST;
    /* Unlike rename, link lets only one of two win. Some file systems do not have it. */
    return link(from, path) == 0 || (errno != EEXIST && rename(from, path) == 0) ? 0 : -errno;
}

/* It gets its name only once it listens, or a client could take it for a dead job's. */
static int make_file(struct job_socket *socket, struct error *error)
{
    if (sockets_directory_check(socket->directory, socket->is_chosen, true, error) != 0)
        return error->code;
    char name[SOCKET_NAME_SIZE];
    char path[PATH_MAX] = "";
    snprintf(name, sizeof name, "%d-%" PRIx64 ".new", getpid(), (uint64_t)monotonic_ns());
    int err = path_format(path, "%s/%s", socket->directory, name);
    struct own_fd listener = own_fd_keep(err ? err : socket_listen(socket->directory, name));
    /* systemd's cleaner passes over a file that has the sticky bit. */
    err = listener.fd < 0 ? listener.fd : chmod(path, S_ISVTX | 0600) != 0 ? -errno : -EEXIST;
    uint64_t inode = inode_of(path);
    if (err == -EEXIST && socket->name[0]) {
        err = take_name(socket, path, socket->name);
    } else {
        for (int attempt = 0; err == -EEXIST && attempt < MAX_NAMES; attempt++) {
            socket_name_for(socket->name, attempt);
            err = take_name(socket, path, socket->name);
        }
    }
    unlink(path);
    own_fd_close(err ? &listener : &socket->listener);
    if (err)
        return error_system(error, err, "cannot make a socket in %s", socket->directory);
    socket->listener = listener;
    atomic_store(&socket->inode, inode);
    return 0;
}

int job_socket_open(struct job_socket *socket, struct error *error)
{
    socket->name[0] = '\0';
    socket->listener = socket->restorer = NO_FD;
    int err = make_file(socket, error);
    if (err == 0)
        socket->restorer = own_fd_keep(restore_listen(socket->directory, socket->name));
    return err;
}

static bool find_file(struct job_socket *socket, char path[PATH_MAX])
{
    return path_format(path, "%s/%s", socket->directory, socket->name) == 0 &&
           inode_of(path) == atomic_load(&socket->inode);
}

bool job_socket_restore(struct job_socket *socket)
{
    if (!own_fd_is_intact(socket->restorer)) {
        own_fd_close(&socket->restorer);
        return true;
    }
    char path[PATH_MAX];
    struct own_fd client = own_fd_adopt(accept4(socket->restorer.fd, NULL, NULL, SOCK_CLOEXEC));
    if (client.fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED;
    if (socket_peer_is_same_user(client.fd) && !find_file(socket, path))
        make_file(socket, &(struct error){0});
    own_fd_close(&client);
    return true;
}

void job_socket_unlink(struct job_socket *socket)
{
    char path[PATH_MAX];
    if (find_file(socket, path))
        unlink(path);
}

void job_socket_close(struct job_socket *socket)
{
    job_socket_unlink(socket);
    own_fd_close(&socket->listener);
    own_fd_close(&socket->restorer);
}
