/* Turns the flight recorder's triggers into captures, within its limits, and tells other ranks. */
#pragma once

#include "flight/triggers.h"

/* It may block. */
typedef void trigger_spreader(const struct trigger *trigger);

/* `options` is NULL without a ring. `spread` and `handle` may be NULL. */
int saving_begin(const struct trigger *trigger, const struct sidetrace_flight *options,
                 trigger_spreader *spread, sidetrace_capture **handle);
/* Counts a snapshot towards max_bytes. */
void saving_count_file(const char *path);
/* Waits up to a second for the triggers that are on their way. */
void saving_finish(void);
