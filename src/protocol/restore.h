/* How a client has a job put back a socket that was deleted, as by a cleaner of /tmp.
 *
 * Each job also listens on an abstract socket, which has no file. Connecting there is the whole
 * request, and nothing is ever sent, so it gives no access to whoever cannot see the directory. */
#pragma once

/* For the job's socket of that name. A non-blocking descriptor, or a negative errno. */
int restore_listen(const char *directory, const char *name);
/* Asks each job whose socket is missing, and waits up to a second for them all. */
void restore_missing_sockets(const char *directory);
