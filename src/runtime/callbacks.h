/* Runs the application's callbacks, and writes log lines, on a thread that nothing else waits for.
 */
#pragma once

#include "base/util.h"
#include "sidetrace.h"

void notify_stage(enum sidetrace_stage entered, const struct sidetrace_report *report);
void notify_log(enum sidetrace_log_level level, const char *format, ...) PRINTF_LIKE(2);
bool notify_has_log_callback(void);
/* Waits until all that was queued so far has been delivered, or the monotonic deadline. */
void notify_flush(int64_t deadline_ns);
