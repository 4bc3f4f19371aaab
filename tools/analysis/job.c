#include "analysis/job.h"

#include "analysis/collective_skew.h"
#include "analysis/stragglers.h"
#include "base/parallel.h"
#include "readers/read.h"

static void read_trace(void *traces, size_t index)
{
    struct job_trace *trace = (struct job_trace *)traces + index;
    if (trace_read(trace->path, &trace->summary.sink, &trace->info, &trace->error) == 0 &&
        summary_finish(&trace->summary) != 0)
        error_system(&trace->error, -ENOMEM, "cannot sum up %s", trace->path);
}

static int set_failures_aside(struct job *job)
{
    int err = 0;
    size_t kept = 0;
    for (size_t at = 0; at < job->traces.count; at++) {
        struct job_trace *trace = &job->traces.items[at];
        if (trace->error.code != 0)
            summary_free(&trace->summary);
        struct job_trace *place =
            trace->error.code == 0 ? &job->traces.items[kept++] : ARRAY_PUSH(&job->failures);
        if (place)
            memmove(place, trace, sizeof *place);
        else
            err = -ENOMEM;
    }
    job->traces.count = kept;
    return err;
}

static int by_rank(const void *left, const void *right)
{
    return compare_integers(((const struct job_trace *)left)->info.report.rank,
                            ((const struct job_trace *)right)->info.report.rank);
}

static bool ranks_differ(const struct job *job)
{
    for (size_t one = 0; one < job->traces.count; one++)
        for (size_t other = 0; other < one; other++)
            if (by_rank(&job->traces.items[one], &job->traces.items[other]) == 0)
                return false;
    return true;
}

int job_compare(struct job *job)
{
    int err = set_failures_aside(job);
    job->has_ranks = job->traces.count > 1 && ranks_differ(job);
    if (err == 0 && job->has_ranks) {
        qsort(job->traces.items, job->traces.count, sizeof *job->traces.items, by_rank);
        err = stragglers_compare(job->traces.items, job->traces.count, &job->compared_steps);
    }
    return err ? err : collectives_match(job->traces.items, job->traces.count, job->has_ranks);
}

int job_analyse(struct job *job, char *const *paths, size_t count, struct model_options options)
{
    *job = (struct job){0};
    size_t processors = processor_count();
    for (size_t at = 0; at < count; at++) {
        struct job_trace *trace = ARRAY_PUSH(&job->traces);
        if (!trace)
            return -ENOMEM;
        trace->path = paths[at];
        summary_init_for_job(&trace->summary, options);
        trace->summary.sink.max_threads = MAX(processors / count, 1);
    }
    parallel_for(count, processors, read_trace, job->traces.items);
    return job_compare(job);
}

const struct job_trace *job_fullest_trace(const struct job *job, int64_t rank)
{
    const struct job_trace *fullest = NULL;
    int64_t most = 0;
    ARRAY_EACH (trace, &job->traces) {
        if (rank != SIDETRACE_UNSET && rank != trace->info.report.rank)
            continue;
        fullest = fullest ? fullest : trace;
        ARRAY_EACH (device, &trace->summary.model.memory.devices) {
            fullest = device->peak.bytes > most ? trace : fullest;
            most = MAX(most, device->peak.bytes);
        }
    }
    return fullest;
}

bool trace_is_merged(const struct job_trace *trace)
{
    const struct map *others = &trace->summary.model.threads.merged_ranks;
    uint64_t own = merged_rank_key(text_of(trace->info.process.name));
    /* A merged trace has no report. A capture's threads may well be named after ranks. */
    return !trace->info.report.id[0] && others->count + (own != 0 && !map_get(others, own)) > 1;
}

void job_free(struct job *job)
{
    for (size_t at = 0; at < job->traces.count; at++)
        summary_free(&job->traces.items[at].summary);
    free(job->traces.items);
    free(job->failures.items);
    free(job->findings.items);
    *job = (struct job){0};
}
