#include "findings/findings.h"

#include <inttypes.h>

#include "findings/rules.h"

static void say_where(struct finding *finding, const struct job *job)
{
    const char *noun = job->has_ranks ? "rank" : "trace";
    int64_t which =
        job->has_ranks ? finding->trace->info.report.rank : finding->trace - job->traces.items + 1;
    if (finding->traces == 1)
        finding_say(finding, " Seen in %s %" PRId64 " only.", noun, which);
    else
        finding_say(finding, " Seen in %zu of %zu %ss; the figures are of %s %" PRId64 ".",
                    finding->traces, job->traces.count, noun, noun, which);
}

static bool is_lost_time(const struct finding *finding)
{
    return finding->kind >= FINDING_PYTHON_TIME && finding->kind <= FINDING_HOST_SYNC;
}

static bool share_a_cause(const struct finding *one, const struct finding *other)
{
    return one->has_cause && other->has_cause && one->cause == other->cause &&
           (one->cause > CAUSE_WAIT || (one->place.line == other->place.line &&
                                        text_equals(one->place.file, other->place.file)));
}

/* The same time can show in two findings. The one that says more about it goes first. */
static void weigh(struct finding *finding, const struct job *job)
{
    finding->weight = finding->share * (1 - finding->doubt) + finding->urgency +
                      (finding->kind <= FINDING_COLLECTIVE_MISMATCH);
    ARRAY_EACH (other, &job->findings) {
        /* The wait in collectives is the slow rank's doing. */
        if (finding->kind == FINDING_EXPOSED_COMMUNICATION && other->kind == FINDING_SLOW_RANK &&
            other->share >= finding->share / 2)
            finding->weight = MIN(finding->weight, other->share * 0.999);
        if (!is_lost_time(other))
            continue;
        bool is_same = share_a_cause(finding, other);
        if (finding->kind == FINDING_SLOW_RANK && is_same && other->trace == finding->trace)
            finding->weight = MAX(finding->weight, other->share);
        else if (finding->kind == FINDING_SLOW_STEP && is_same)
            finding->weight = MIN(finding->weight, other->share);
        else if (finding->kind == FINDING_DESCHEDULED && other->kind != FINDING_DESCHEDULED &&
                 other->share >= finding->share / 2) /* too little CPU stretches that one too */
            finding->weight = MIN(finding->weight, other->share * 0.999);
    }
}

static int gravest_first(const void *left, const void *right)
{
    const struct finding *one = left;
    const struct finding *other = right;
    if (one->weight != other->weight)
        return one->weight < other->weight ? 1 : -1;
    return one->kind != other->kind ? compare_integers(one->kind, other->kind)
                                    : strcmp(one->text, other->text);
}

/* A slow rank's finding has said all that this one would. */
static bool is_repeat(const struct finding *finding, const struct finding *before, size_t count)
{
    for (size_t at = 0; at < count; at++)
        if (before[at].kind == FINDING_SLOW_RANK && before[at].trace == finding->trace &&
            is_lost_time(finding) && finding->cause <= CAUSE_WAIT && finding->traces == 1 &&
            share_a_cause(finding, &before[at]))
            return true;
    return false;
}

static void arrange(struct job *job)
{
    struct finding *findings = job->findings.items;
    for (size_t at = 0; at < job->findings.count; at++)
        weigh(&findings[at], job);
    qsort(findings, job->findings.count, sizeof *findings, gravest_first);
    size_t kept = 0;
    for (size_t at = 0; at < job->findings.count; at++) {
        if (is_repeat(&findings[at], findings, kept))
            continue;
        findings[at].lacks_samples &= findings[at].place.file.length == 0;
        if (findings[at].lacks_samples)
            finding_say(&findings[at],
                        " There are too few samples to name the line. " MORE_SAMPLES_REMEDY);
        if (job->traces.count > 1 && findings[at].traces > 0)
            say_where(&findings[at], job);
        findings[kept++] = findings[at];
    }
    job->findings.count = kept;
}

int findings_draw(struct job *job)
{
    int err = find_hang(job) || find_slow_ranks(job) || find_slow_step(job);
    for (size_t at = 0; err == 0 && at < job->traces.count; at++)
        err = find_lost_time(job, &job->traces.items[at]) ||
              find_host_sync(job, &job->traces.items[at]) ||
              find_gpu_idle(job, &job->traces.items[at]) ||
              find_gpu_waste(job, &job->traces.items[at]) ||
              find_memory(job, &job->traces.items[at]);
    if (err == 0 && job->findings.count > 0)
        arrange(job);
    return err ? -ENOMEM : 0;
}
