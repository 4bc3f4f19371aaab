#include "analysis/sample_support.h"

#include <math.h>

/* Samples that each cover less than this are too close together to hide much. */
#define SHORT_PERIOD_NS (20 * MILLISECOND)
#define MIN_SCARCE_NS (100 * MILLISECOND)
enum { MIN_CLOSE_SAMPLES = 2, MIN_SAMPLES = 4, MIN_TRACE_SAMPLES = 10 };

struct support {
    double time_ns;
    double period_ns; /* that a sample covers, as a mean over that time; 0 if it is not known */
};

static interval_set times_of(const struct model *model, const struct step_time *step)
{
    interval_set times = {0};
    const struct step_time *last = NULL;
    ARRAY_EACH (slice, &model->slices) {
        if (slice->step != last && (!step || slice->step == step))
            intervals_add(&times, step_interval(slice->step));
        last = slice->step;
    }
    intervals_merge(&times);
    return times;
}

/* A key of 0 stands for any line. */
static struct support measure(const struct model *model, const struct thread *thread,
                              uint64_t line_key, const struct step_time *step)
{
    struct support support = {0};
    interval_set times = times_of(model, step);
    for (size_t at = 0; thread && at < thread->runs.count; at++) {
        const struct stack_run *run = &thread->runs.items[at];
        if (run->samples == 0 || (line_key != 0 && !frame_on_line(run->stack, line_key, NULL)))
            continue;
        double time_ns = (double)intervals_length_within(&times, run->time);
        support.time_ns += time_ns;
        support.period_ns += time_ns * (double)interval_length(run->time) / run->samples;
    }
    free(times.items);
    support.period_ns /= MAX(support.time_ns, 1);
    return support;
}

/* It counts Kish's effective sample size, so that one sample which covers most of the time is not
 * made up for by many short ones. */
static bool has_samples(struct support support, int count)
{
    return support.period_ns == 0 || round(support.time_ns / support.period_ns) >= count;
}

bool samples_support_line(const struct model *model, const struct thread *thread, uint64_t line_key,
                          const struct step_time *step)
{
    struct support support = measure(model, thread, line_key, step);
    return has_samples(support,
                       support.period_ns < SHORT_PERIOD_NS ? MIN_CLOSE_SAMPLES : MIN_SAMPLES);
}

bool samples_are_scarce(const struct model *model)
{
    struct support support = measure(model, model->training, 0, NULL);
    return support.time_ns > MIN_SCARCE_NS && !has_samples(support, MIN_TRACE_SAMPLES);
}
