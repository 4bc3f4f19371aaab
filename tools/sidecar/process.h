/* What a sidecar needs to know of other processes, and to give up of its own. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* A descriptor that is readable once that process has ended; -1 before Linux 5.3. */
int process_watch(pid_t pid);
bool process_is_gone(pid_t pid);
/* Also true once it is gone. */
bool process_is_exiting(pid_t pid);
/* Whether it has the file of our descriptor open. False if that cannot be seen. */
bool process_shares_file(pid_t pid, int fd);
/* Reads a file of its directory in /proc. 0 or a negative errno. */
int process_read_file(pid_t pid, const char *name, char *contents, size_t size);
/* In the text of its "stat", numbered as in proc(5) and from the third on; or NULL. */
const char *process_stat_field(const char *stat, int number);

/* Closes all but those. The standard ones lead to /dev/null instead. */
void close_descriptors_except(const int *kept, size_t count);
void redirect_to_null(int fd);
