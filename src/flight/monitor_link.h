/* A job's side of the monitor, the process that `sidetrace run` leaves beside a long job. */
#pragma once

#include "sidetrace.h"

/* The name of its socket in the sockets' directory. */
#define MONITOR_VARIABLE "SIDETRACE_MONITOR"

/* Once, before the others. Without the variable they do nothing. */
void monitor_link_read_environment(void);
/* Hands it a step log, unless this process has done so. */
void monitor_link_start_for_rank(void);
/* It rotates the snapshot and runs the user's command. This never waits. */
void monitor_link_tell_of_snapshot(const struct sidetrace_report *report);
