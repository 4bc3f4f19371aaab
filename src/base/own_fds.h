/* Descriptors of ours, in a process that does not know of them.
 *
 * The job may close one and reuse its number, so each is checked before use. And the child of a
 * fork closes them: holding the socket would hide the parent's death, and the journal, pin its
 * space. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct own_fd {
    int fd;
    uint32_t identity;
};

#define NO_FD ((struct own_fd){-1, 0})

/* The descriptor may be negative. */
struct own_fd own_fd_adopt(int fd);
/* The same for one that stays open. It is moved out of the low numbers that the job expects. */
struct own_fd own_fd_keep(int fd);
bool own_fd_is_intact(struct own_fd own);
/* Lets the child of a fork keep it. */
void own_fd_share(struct own_fd own);
/* Closes it if it is intact, and leaves NO_FD. 0 or the negative errno of the close. */
int own_fd_close(struct own_fd *own);
void own_fds_close_in_child(void);
