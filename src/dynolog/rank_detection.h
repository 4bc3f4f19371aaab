/* Tells a rank from its launcher and its helpers, all of which inherit the wish to use dynolog.
 *
 * The rule is the command's: a child is a rank if it steps, has a process group, or has another
 * RANK than its parent; and a process with a rank below it is a launcher. Processes show each other
 * these facts as read locks on their directories in /proc, which need no file and end with them. */
#pragma once

#include "base/own_fds.h"
#include "dynolog/datagram.h"

/* Fixed by rank_detection_join. */
struct rank_detection {
    struct registration registration;
    int64_t rank; /* from the environment, or SIDETRACE_UNSET */
    struct own_fd own;
    struct own_fd ancestors[MAX_PIDS]; /* those that have joined, nearest first */
    size_t ancestor_count;
};

void rank_detection_join(struct rank_detection *rank_detection, int64_t job);
void rank_detection_leave(struct rank_detection *rank_detection);
/* Also shows the answer to the processes above and below. Any thread may call it. */
bool rank_detection_is_rank(const struct rank_detection *rank_detection);
