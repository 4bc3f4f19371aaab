/* Where jobs' sockets live, and who may use them. */
#pragma once

#include <limits.h>

#include "base/error.h"

enum { SOCKET_NAME_SIZE = 80 };

/* SIDETRACE_DIR, or the user's private directory. If it is missing and `create` is not set:
 * -ENOENT.
 */
int sockets_directory(char directory[PATH_MAX], bool create, struct error *error);
/* Only its path, without looking at the disk. */
int sockets_directory_name(char directory[PATH_MAX], struct error *error);
bool sockets_directory_is_chosen(void);
/* The rest of sockets_directory. One that the user has not chosen must be private. */
int sockets_directory_check(const char *directory, bool is_chosen, bool create,
                            struct error *error);

/* Containers may share the directory and a pid, so a later attempt gives another name. */
void socket_name_for(char name[SOCKET_NAME_SIZE], int attempt);
/* The pid in a file name, if that names a job's socket on this host; else 0. */
int socket_name_pid(const char *name);

/* Both give a non-blocking descriptor, or a negative errno. */
int socket_listen(const char *directory, const char *name);
/* Removes the socket if its job is dead, with -ECONNREFUSED. */
int socket_connect(const char *directory, const char *name);

/* This process's user now, or as it started. */
bool socket_peer_is_same_user(int fd);
/* As this process sees it: 0 for one outside its pid namespace. */
int socket_peer_pid(int fd);
