/* The recent samples of a process that has no ring: a worker, for its rank's snapshots. */
#pragma once

#include "base/own_fds.h"

/* Samples a second. With 0 it stops, and forgets what it had. */
void history_set_rate(int64_t rate);
/* The interpreter may have become readable since. */
void history_note_interpreter(void);
/* Writes a journal of that time, if it has any samples of it. 0 or a negative errno. */
int history_write(struct own_fd file, int64_t from_ns, int64_t until_ns);
/* In the child of a fork. */
void history_forget_parent(void);
