/* Processes that `sidetrace run` leaves beside the job. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Before any is started, and before the job's pid is used: in a container's first process, it
 * returns in a child. After an error, none may be started. */
int sidecars_prepare(struct error *error);
/* Whether the job's end is also the end of every process that it has left. */
bool sidecars_are_under_init(void);

struct sidecar {
    const char *name;
    void (*run)(pid_t job);
    int kept[3]; /* or -1; it has no other descriptor of the job's */
};

/* The process is not the job's child, and has all signals blocked. */
int sidecar_fork(const struct sidecar *sidecar, struct error *error);

/* A listening descriptor, or a negative errno. */
int sidecar_make_socket(const char *sockets, const char *name);
/* If a cleaner has removed it, since a rank may start at any time. The old one is emptied first. */
void sidecar_restore_socket(const char *sockets, const char *name, int *listener,
                            void (*accept_all)(void));

/* One that serves the node's TCP port until this process ends. */
int sidecar_start(const char *address, const char *token_file, struct error *error);
