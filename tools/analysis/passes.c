#include "analysis/passes.h"

#include "readers/read.h"

int passes_progress(struct trace_sink *sink, double fraction)
{
    const struct passes *passes = (struct passes *)sink;
    struct trace_sink *output = passes->output;
    double whole = ((double)passes->done + fraction) / (double)passes->count;
    return output->progress ? output->progress(output, whole) : 0;
}

int passes_read(struct passes *passes, const char *path, struct trace_info *info,
                struct fault *fault)
{
    passes->sink.progress = passes_progress;
    int err = trace_read(path, &passes->sink, info, fault);
    passes->done++;
    return err;
}
