/* What the monitor tells the parts that keep or serve a job's steps. One call runs at a time. */
#pragma once

#include "model/step_record.h"
#include "sidetrace.h"

/* A process that steps. Its address stays the same until `end_rank`. */
struct monitored_rank {
    char host[72];
    int64_t pid;
    int64_t rank; /* a process that gets another is ended, and begins again */
    int64_t lost; /* steps so far that the monitor did not read in time */
};

/* Each function may be NULL. */
struct step_consumer {
    /* In the monitor's process, before the rest. */
    void (*begin)(struct step_consumer *self);
    /* Oldest first, and at least one. */
    void (*add_steps)(struct step_consumer *self, const struct monitored_rank *rank,
                      const struct step_record *records, size_t count);
    void (*end_rank)(struct step_consumer *self, const struct monitored_rank *rank);
    /* One rank's trace was written just now. Its report's trigger says why: `periodic`, `healthy`,
     * `slowdown`, `late_rank`, or one of the flight recorder's. It may be deleted later. */
    void (*add_trace)(struct step_consumer *self, const struct sidetrace_report *report);
    void (*end)(struct step_consumer *self);
    /* Called after each reading of the ranks, about ten times a second. */
    void (*tick)(struct step_consumer *self);
    bool has_failed; /* it has given up, and has said why in the log */
};
