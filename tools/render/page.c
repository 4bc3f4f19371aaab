#include "render/page.h"

#include <sys/stat.h>

#include "findings/finding.h"
#include "render/page_data.h"
#include "render/page_template.h"
#include "web/files.h"

/* Where the limits start. They are halved together until the page fits. */
enum {
    MAX_SPANS = 60000,
    MAX_CELLS = 65536,
    MAX_TRACES = 2048,
    MAX_TOTALS = 1000,
    MAX_FRAMES = 12000
};

static const struct step_time *step_nearest(const struct summary *summary, int64_t duration_ns)
{
    const struct step_time *nearest = NULL;
    int64_t min_ns = INT64_MAX;
    for (size_t at = 0; at < summary->steps.count; at++) {
        const struct step_time *step = &summary->steps.items[at];
        int64_t distance_ns = saturating_subtract(MAX(step->duration_ns, duration_ns),
                                                  MIN(step->duration_ns, duration_ns));
        if (step->is_whole && (!nearest || distance_ns < min_ns)) {
            nearest = step;
            min_ns = distance_ns;
        }
    }
    return nearest;
}

static void add_timeline(struct page_content *content, const struct job_trace *trace,
                         const struct step_time *step)
{
    struct stat file;
    if (stat(trace->path, &file) != 0 || !S_ISREG(file.st_mode))
        return; /* a pipe cannot be read again */
    size_t at = content->timelines++;
    content->traces[at] = trace;
    content->steps[at] = step;
    content->samples[at].max_spans = MAX_SPANS;
    content->samples[at].window =
        step ? (struct interval){step->start_ns, saturating_add(step->start_ns, step->duration_ns)}
             : trace->summary.extent;
}

/* A step is long on every rank. The cause is on the one that spent most of it outside collectives.
 */
static const struct step_time *step_on_slowest_rank(const struct job *job,
                                                    const struct job_trace **trace,
                                                    const struct step_time *step)
{
    for (size_t at = 0; job->has_ranks && at < job->traces.count; at++) {
        const struct job_trace *other = &job->traces.items[at];
        const struct step_time *same = steps_find_whole(&other->summary.steps, step->number);
        if (same && same->duration_ns - same->communication_ns >
                        step->duration_ns - step->communication_ns) {
            step = same;
            *trace = other;
        }
    }
    return step;
}

/* The typical step is of the trace that the first finding names, since that is where to look. */
static void choose_timelines(struct page_content *content)
{
    const struct job *job = content->job;
    const struct job_trace *slowest = job->traces.items;
    for (size_t at = 1; at < job->traces.count; at++)
        if (job->traces.items[at].summary.spread.longest_ns > slowest->summary.spread.longest_ns)
            slowest = &job->traces.items[at];
    const struct job_trace *named =
        job->findings.count > 0 ? job->findings.items[0].trace : slowest;
    const struct step_time *typical =
        step_nearest(&named->summary, named->summary.spread.median_ns);
    const struct step_time *longest =
        step_nearest(&slowest->summary, slowest->summary.spread.longest_ns);
    if (longest)
        longest = step_on_slowest_rank(job, &slowest, longest);
    add_timeline(content, named, typical);
    if (content->timelines > 0 && longest && longest != typical)
        add_timeline(content, slowest, longest);
}

static int read_timelines(struct page_content *content, struct error *error)
{
    struct timeline_sample *samples = content->samples;
    const struct job_trace *typical = content->traces[TYPICAL];
    const struct job_trace *slowest = content->traces[SLOWEST];
    if (!typical)
        return 0;
    if (typical == slowest)
        return timeline_samples_read(samples, MAX_TIMELINES, typical->path, error);
    int err = timeline_samples_read(&samples[TYPICAL], 1, typical->path, error);
    return err == 0 && slowest ? timeline_samples_read(&samples[SLOWEST], 1, slowest->path, error)
                               : err;
}

static void fill_template(struct buffer *out, const struct page_content *content)
{
    const struct text scripts[] = {web_elements_js, web_charts_js, web_tables_js, web_timeline_js,
                                   web_flame_js,    web_memory_js, web_report_js};
    struct buffer data = {0};
    page_add_data(&data, content);
    page_fill_template(out, TEXT("sidetrace report"), web_report_html, &data, scripts,
                       COUNT_OF(scripts));
    buffer_free(&data);
}

static void halve_limits(struct page_content *content)
{
    content->max_traces = MAX(content->max_traces / 2, 1);
    content->max_cells /= 2;
    content->max_totals /= 2;
    content->max_frames /= 2;
    for (size_t at = 0; at < content->timelines; at++)
        timeline_sample_halve(&content->samples[at]);
}

static int compose(struct buffer *out, struct page_content *content, struct error *error)
{
    totals_sort(&content->job_totals.operators, BY_SELF_TIME);
    totals_sort(&content->job_totals.kernels, BY_SELF_TIME);
    choose_timelines(content);
    if (read_timelines(content, error) != 0)
        return error->code;
    fill_template(out, content);
    while (!out->failed && out->length >= PAGE_SIZE_LIMIT) {
        halve_limits(content);
        fill_template(out, content);
    }
    return out->failed ? error_system(error, -ENOMEM, "cannot make the page") : 0;
}

int page_write(struct buffer *out, const struct job *job, struct error *error)
{
    struct string_table strings = {0};
    struct page_content content = {job, .max_traces = MAX_TRACES, .max_cells = MAX_CELLS,
                                   .max_totals = MAX_TOTALS, .max_frames = MAX_FRAMES};
    int err = job_totals_add_up(&content.job_totals, job, &strings) == 0
                  ? compose(out, &content, error)
                  : error_system(error, -ENOMEM, "cannot make the page");
    for (size_t at = 0; at < content.timelines; at++)
        timeline_sample_free(&content.samples[at]);
    job_totals_free(&content.job_totals);
    string_table_free(&strings);
    return err;
}
