/* One request to several processes: it has them agree on a start, follows each, and writes their
 * traces. One thread runs it, and conversions get threads of their own. */
#pragma once

#include "client/rank_client.h"

enum coordinator_order { ORDER_GO_ON, ORDER_STOP, ORDER_LEAVE };

struct coordinator {
    /* Set these and zero the rest. */
    process_list *targets;
    struct command command;                /* its output is an absolute path */
    const struct trace_observer *observer; /* may be NULL, unless the command reduces */
    /* Called ten times a second, and after a signal. `percent` is that of a conversion, or -1. */
    enum coordinator_order (*check)(const struct coordinator *coordinator, int percent);
    void *context;
    bool shows_progress; /* so progress is fetched more often */

    struct rank_client *clients; /* one for each target; the result */
    const bool *is_followed;     /* for each: `check` may look at it */
};

/* 0 or a negative errno. After ORDER_LEAVE, clients may not be done. */
int coordinator_run(struct coordinator *coordinator);
void coordinator_free(struct coordinator *coordinator);
