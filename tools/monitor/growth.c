#include "monitor/growth.h"

#include <inttypes.h>
#include <stdlib.h>

#include "analysis/duration_text.h"
#include "analysis/extra_time.h"
#include "analysis/job.h"
#include "analysis/other_threads.h"
#include "analysis/sample_support.h"
#include "render/table_names.h"

/* A cause is named if it explains one part in so many of the increase. */
enum { MIN_PART = 4 };

static struct job analyse(const report_list *reports)
{
    struct job job = {0};
    char **paths = (char **)calloc(reports->count + 1, sizeof *paths);
    for (size_t at = 0; paths && at < reports->count; at++)
        paths[at] = reports->items[at].output;
    if (paths && reports->count > 0)
        job_analyse(&job, paths, reports->count, (struct model_options){0});
    free((void *)paths);
    return job;
}

/* Beside the traces of that rank, or of all the others. */
static struct extra_time compare(const struct job_trace *trace, const struct job *usual,
                                 bool is_with_itself)
{
    struct baseline baseline = {0};
    ARRAY_EACH (other, &usual->traces)
        if ((other->info.report.rank == trace->info.report.rank) == is_with_itself)
            baseline_add(&baseline, &other->summary.model, INT64_MAX, NULL);
    size_t steps = trace->summary.spread.count;
    struct extra_time extra = baseline.steps > 0 && steps > 0
                                  ? baseline_compare(&baseline, &trace->summary.model, NULL, steps)
                                  : (struct extra_time){0};
    baseline_free(&baseline);
    return extra;
}

static void add_place(struct buffer *out, const struct model *model, struct extra_time extra)
{
    const struct thread *thread = model->training;
    const char *before = " at ";
    if (extra.cause == CAUSE_DATA && !extra.frame) {
        struct selection waits = selection_of(CAUSE_DATA);
        struct suspect worker = suspect_of_data(model, &waits);
        thread = worker.thread;
        extra.frame = thread ? worker.line.frame : NULL;
        before = ", while the DataLoader's workers are at ";
    }
    if (!extra.frame)
        return;
    if (samples_support_line(model, thread, extra.frame->line_key, NULL)) {
        buffer_add_string(out, before);
        table_add_line(out, extra.frame);
    } else {
        buffer_add_string(out, ", but there are too few samples to name the line");
    }
}

static bool describe(struct buffer *out, const struct job_trace *trace, struct extra_time extra,
                     int64_t increase_ns)
{
    const struct model *model = trace ? &trace->summary.model : NULL;
    const char *cause =
        model ? cause_text(extra.cause, extra.frame != NULL, model->has_operators) : NULL;
    if (!cause || extra.time_ns < increase_ns / MIN_PART) {
        buffer_add_string(out, " No one line explains it.");
        return false;
    }
    buffer_printf(out, " On rank %" PRId64 ", %s more of each step is spent %s",
                  trace->info.report.rank, duration_text(extra.time_ns).text, cause);
    add_place(out, model, extra);
    buffer_add_byte(out, '.');
    return true;
}

int64_t growth_describe(struct buffer *out, const report_list *healthy, const report_list *slow,
                        int64_t increase_ns)
{
    struct job before = analyse(healthy);
    struct job after = analyse(slow);
    const struct job_trace *worst = NULL;
    struct extra_time most = {0};
    ARRAY_EACH (trace, &after.traces) {
        struct extra_time extra = compare(trace, &before, true);
        if (extra.time_ns > most.time_ns) {
            worst = trace;
            most = extra;
        }
    }
    int64_t rank = SIDETRACE_UNSET;
    if (before.traces.count == 0)
        buffer_add_string(out, " There is no healthy capture to compare with.");
    else if (describe(out, worst, most, increase_ns))
        rank = worst->info.report.rank;
    job_free(&before);
    job_free(&after);
    return rank;
}

void growth_describe_rank(struct buffer *out, const report_list *capture, int64_t rank,
                          int64_t increase_ns)
{
    struct job job = analyse(capture);
    ARRAY_EACH (trace, &job.traces)
        if (trace->info.report.rank == rank)
            describe(out, trace, compare(trace, &job, false), increase_ns);
    job_free(&job);
}
