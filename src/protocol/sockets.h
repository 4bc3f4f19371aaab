/* Where jobs' sockets live, and who may use them. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* SIDETRACE_DIR, or the user's private folder. If it is missing and `create` is not set: -ENOENT.
 */
int sockets_folder(char folder[PATH_MAX], bool create, struct fault *fault);
/* Only its path, without looking at the disk. */
int sockets_folder_name(char folder[PATH_MAX], struct fault *fault);
/* The pid in a file name, if that names a socket of this host; else 0. */
int socket_name_pid(const char *name);

/* Both give a non-blocking descriptor, or a negative errno. */
int socket_listen(const char *folder, char path[PATH_MAX], struct fault *fault);
/* Under a name that no job's socket has. */
int socket_listen_as(const char *folder, const char *name);
/* Removes the socket if its job is dead, with -ECONNREFUSED. */
int socket_connect(const char *folder, const char *name);
int socket_connect_to(const char *folder, int64_t pid);

bool socket_peer_is_same_user(int fd);
