/* The memory through which a rank's steps reach the monitor. The rank never waits for it: a
 * monitor that falls behind loses the oldest. */
#pragma once

#include "model/step_record.h"

/* Changes with the layout, since the job may have another release than the command. */
#define STEP_LOG_VERSION UINT64_C(0x3170657473646973)
enum { STEP_LOG_RECORDS = 8192 };

struct step_log {
    uint64_t version;
    _Atomic int64_t rank, tid; /* of the newest record; `written` orders them */
    _Atomic uint64_t written;  /* each store releases a record to the monitor's acquire */
    struct step_record records[STEP_LOG_RECORDS];
};

/* From now on, until a fork. */
void step_log_attach(struct step_log *log);
/* At each boundary, under the window's lock. `ended` has its number, duration and was_captured,
 * and gets the rest. With a duration of 0 it is not published. */
void step_log_advance(struct step_record *ended, int tid);
