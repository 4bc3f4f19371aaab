/* Saves the ring of a process that has died. */
#pragma once

#include <sys/types.h>

#include "base/own_fds.h"
#include "ring/adopt.h"

struct crash_options {
    const char *sockets; /* their directory */
    const char *job;
    const char *output; /* for a ring that has lost its own; absolute, or empty */
};

/* Unless it ended well. Only once in a process, which must have one thread. `status` is from
 * exit_status_read. */
void crash_dump_save(int ring_fd, pid_t pid, int status, const struct crash_options *options);

/* The part of that which also settles the report. 0 or -ENOMEM. */
int crash_dump_write_journal(const struct adopted_ring *adopted, struct trace_info *info,
                             struct own_fd file);
