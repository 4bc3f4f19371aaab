#include "analysis/passes.h"

#include "readers/read.h"

int passes_progress(struct event_consumer *consumer, double fraction)
{
    const struct passes *passes = (struct passes *)consumer;
    struct event_consumer *output = passes->output;
    double whole = ((double)passes->done + fraction) / (double)passes->count;
    return output->progress ? output->progress(output, whole) : 0;
}

int passes_read(struct passes *passes, const char *path, struct trace_info *info,
                struct error *error)
{
    passes->consumer.progress = passes_progress;
    int err = trace_read(path, &passes->consumer, info, error);
    passes->done++;
    return err;
}
