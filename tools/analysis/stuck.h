/* Where the threads of a trace stand when it ends in a step that does not. */
#pragma once

#include "analysis/job_trace.h"
#include "analysis/views.h"

/* From the end of the last step that ended, to the end of the trace. */
struct interval trace_last_stretch(const struct job_trace *trace);
/* A trigger says so, or that stretch is far longer than any step should be. */
bool trace_has_hung(const struct job_trace *trace);

/* The line that takes most of a thread's time then. Without samples it has no frame. */
struct view_row thread_line_during(const struct thread *thread, struct interval time);
/* The same for the later half of the last stretch, when whatever was still moving has stopped. */
struct view_row thread_stuck_line(const struct job_trace *trace, const struct thread *thread);
