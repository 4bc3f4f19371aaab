#include "analysis/stuck.h"

#define MIN_HANG_NS (5 * SECOND)
enum { MIN_HANG_STEPS = 20 };

struct interval trace_last_stretch(const struct job_trace *trace)
{
    const struct summary *summary = &trace->summary;
    struct interval stretch = summary->extent;
    for (size_t at = 0; at < summary->steps.count; at++) {
        const struct step_time *step = &summary->steps.items[at];
        int64_t ended_ns = step->is_unfinished ? step->start_ns : step_interval(step).end_ns;
        stretch.start_ns = MAX(stretch.start_ns, ended_ns);
    }
    return stretch;
}

bool trace_has_hung(const struct job_trace *trace)
{
    const struct sidetrace_report *report = &trace->info.report;
    const struct step_spread *spread = &trace->summary.spread;
    int64_t stretch_ns = interval_length(trace_last_stretch(trace));
    /* Only of a look back: a job may well have gone on to other work than steps. */
    return strcmp(report->trigger, "hang") == 0 ||
           (strcmp(report->trigger, "request") == 0 && spread->count > 0 &&
            stretch_ns >= MIN_HANG_NS && stretch_ns / MIN_HANG_STEPS >= spread->median_ns);
}

struct view_row thread_line_during(const struct thread *thread, struct interval time)
{
    struct view_table lines = {0};
    if (thread)
        view_add_runs(&lines, thread, &(interval_set){&time, interval_length(time) > 0, 1}, NULL);
    return view_take_top(&lines);
}

struct view_row thread_stuck_line(const struct job_trace *trace, const struct thread *thread)
{
    struct interval stretch = trace_last_stretch(trace);
    stretch.start_ns = midpoint(stretch.start_ns, stretch.end_ns);
    return thread_line_during(thread, stretch);
}
