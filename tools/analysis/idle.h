/* Why a device has no work, gap by gap. */
#pragma once

#include "analysis/gpu_time.h"
#include "analysis/host.h"
#include "analysis/view_table.h"

enum idle_cause {
    /* The host had not launched the next work, since it was: */
    IDLE_LAUNCH,       /* calling operators, each of them quickly */
    IDLE_SYNC,         /* waiting for the device, or making up for such a wait */
    IDLE_RUNTIME_CALL, /* in one slow call of the GPU's runtime */
    IDLE_OPERATOR,     /* in one slow operator */
    IDLE_PYTHON,
    IDLE_DATA,
    IDLE_WAITING,
    IDLE_GIL,
    IDLE_GC,
    IDLE_CPU,
    IDLE_COMPILE,
    IDLE_COLLECTIVE,
    /* It had. */
    IDLE_BETWEEN_KERNELS,
    IDLE_QUEUED,
    IDLE_UNKNOWN,
    IDLE_CAUSES
};

/* A device takes up to this long to start work that is ready. HolisticTraceAnalysis has the same.
 */
#define USUAL_DELAY_NS (30 * MICROSECOND)

/* The name of its rows. */
struct text idle_cause_name(enum idle_cause cause);
/* Fills the view of gaps, whose rows add up to the idle time. 0 or -ENOMEM. */
int idle_explain(struct view_table *gaps, struct gpu_time *time, struct host *host);
