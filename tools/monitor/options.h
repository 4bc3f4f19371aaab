/* What `sidetrace run` asks of the monitor. */
#pragma once

#include <limits.h>

#include "monitor/consumer.h"

enum { MAX_CONSUMERS = 4 };

struct monitor_options {
    struct step_consumer *consumers[MAX_CONSUMERS];
    size_t consumer_count;
    int kept_fd; /* a descriptor that a consumer needs in the monitor's process, or -1 */

    /* Each is 0 or NULL if it is not wanted. */
    int64_t capture_every_ns;
    int64_t keep;
    double slowdown, lateness; /* as parts of a step */
    const char *on_trigger;

    char output[PATH_MAX];    /* absolute, for captures */
    char directory[PATH_MAX]; /* in which the job was started */
    char *const *environment; /* as it was before `run` changed it */

    bool has_job_ended; /* the monitor sets it, for `tick` */
};
