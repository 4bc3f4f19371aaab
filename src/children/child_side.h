/* The worker's side: it records whenever a process above it has posted a capture.
 *
 * That takes a thread. The child of a fork starts it only at its first event, since some calls,
 * such as unshare, fail in a process with two threads. */
#pragma once

/* Starts that thread, if the process has a parent and has none yet. */
void child_wake(void);
