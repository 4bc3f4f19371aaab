/* Where jobs' sockets live, and who may use them. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* SIDETRACE_DIR, or the user's private directory. If it is missing and `create` is not set:
 * -ENOENT.
 */
int sockets_directory(char directory[PATH_MAX], bool create, struct error *error);
/* Only its path, without looking at the disk. */
int sockets_directory_name(char directory[PATH_MAX], struct error *error);
/* The pid in a file name, if that names a socket of this host; else 0. */
int socket_name_pid(const char *name);

/* Both give a non-blocking descriptor, or a negative errno. */
int socket_listen(const char *directory, char path[PATH_MAX], struct error *error);
/* Under a name that no job's socket has. */
int socket_listen_as(const char *directory, const char *name);
/* Removes the socket if its job is dead, with -ECONNREFUSED. */
int socket_connect(const char *directory, const char *name);
int socket_connect_to(const char *directory, int64_t pid);

bool socket_peer_is_same_user(int fd);
