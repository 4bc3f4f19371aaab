/* Tells a rank from its launcher and its helpers, all of which inherit the wish to use dynolog.
 *
 * The rule is the command's: a child is a rank if it steps, has a process group, or has another
 * RANK than its parent; and a process with a rank below it is a launcher. Processes show each other
 * these facts as read locks on their folders in /proc, which need no file and end with them. */
#pragma once

#include "base/own_fds.h"
#include "dynolog/datagram.h"

/* Fixed by lineage_join. */
struct lineage {
    struct registration registration;
    int64_t rank; /* from the environment, or SIDETRACE_UNSET */
    struct own_fd own;
    struct own_fd ancestors[MOST_PIDS]; /* those that have joined, nearest first */
    size_t ancestor_count;
};

void lineage_join(struct lineage *lineage, int64_t job);
void lineage_leave(struct lineage *lineage);
/* Also shows the answer to the processes above and below. Any thread may call it. */
bool lineage_is_rank(const struct lineage *lineage);
