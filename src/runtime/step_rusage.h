/* What a step cost its thread, so that a slow step can be told from one that was descheduled. */
#pragma once

#include "base/util.h"
#include "sidetrace.h"

enum {
    USAGE_CPU_NS,
    USAGE_WAITS,
    USAGE_PREEMPTIONS,
    USAGE_MINOR_FAULTS,
    USAGE_MAJOR_FAULTS,
    USAGE_COUNTS
};
enum { USAGE_MAX_ARGS = USAGE_COUNTS + 1 };

struct step_rusage {
    const void *thread; /* NULL before the first reading */
    int64_t counts[USAGE_COUNTS];
};

/* Reads the calling thread's, with no I/O. Describes the change if `usage` was this thread's too,
 * and returns the number of arguments. */
size_t step_rusage_advance(struct step_rusage *usage, struct sidetrace_arg args[USAGE_MAX_ARGS]);
/* From the file, now; 0 if it cannot be read. */
int64_t step_rusage_read_resident_bytes(void);
/* The resident size comes from a file, so a background thread reads it for the steps. */
void step_rusage_sample_memory(void);
int64_t step_rusage_resident_bytes(void);
/* Steps leave these out of it, so that a ring that fills is no growth. */
void step_rusage_set_own_bytes(int64_t bytes);
