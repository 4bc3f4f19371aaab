/* Turns the flight recorder's alarms into captures, within its limits, and tells other ranks. */
#pragma once

#include "flight/triggers.h"

/* It may block. */
typedef void alarm_spreader(const struct alarm *alarm);

/* `options` is NULL without a ring. `spread` and `handle` may be NULL. */
int saving_begin(const struct alarm *alarm, const struct sidetrace_flight *options,
                 alarm_spreader *spread, sidetrace_capture **handle);
/* Counts a snapshot towards max_bytes. */
void saving_count_file(const char *path);
/* Waits up to a second for the alarms that are on their way. */
void saving_finish(void);
