/* What the threads that feed the devices are in at any time, and when they wait for a device. */
#pragma once

#include "analysis/linked_spans.h"

enum { MAX_HOST_ROWS = 10 };

/* A runtime call that waits for the device. */
struct device_wait {
    struct interval time;
    uint32_t span;
    uint32_t copy; /* the label of the copy that its operator made, or NO_LABEL */
};

struct host {
    struct linked_spans *linked;
    uint32_t rows[MAX_HOST_ROWS]; /* the training thread's first, and then those that launch most */
    size_t row_count;
    ARRAY(struct device_wait) waits; /* on those rows, in the order of their ends */
};

struct host_activity {
    int64_t until_ns;
    struct thread_moment moment;
    uint32_t span;      /* the innermost, or NO_SPAN */
    int64_t stretch_ns; /* of that span's time around this moment, with no other inside it */
};

/* 0 or -ENOMEM. Free it either way. */
int host_init(struct host *host, struct linked_spans *linked);
void host_free(struct host *host);

/* From the start of that time. A thread that is in an operator comes before one that is not, and
 * among those the one of `launch`, which may be NO_SPAN. */
void host_activity_at(struct host *host, uint32_t launch, struct interval time,
                      struct host_activity *activity);
/* What the program called, of a span and those around it: an operator rather than its parts.
 * NO_SPAN if there is only a runtime call. */
uint32_t host_operator_of(const struct host *host, uint32_t span);
/* How many of the waits have ended at that time. */
size_t host_waits_ended_by(const struct host *host, int64_t time_ns);
/* NULL if the span is no wait. */
const struct device_wait *host_wait_of(const struct host *host, uint32_t span);
