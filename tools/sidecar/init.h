/* Stands in for the job as a container's first process. That process gets every orphan, sidecars
 * too, and its exit kills them before they can save anything. */
#pragma once

#include "base/error.h"

/* Forks. The parent stays as init, and exits with the job's status. The child is to become the job,
 * and gets a close-on-exec descriptor: init waits until all have closed it. Or a negative errno. */
int init_fork_job(struct error *error);
