/* Reads traces several times over on the way to one sink, which sees a single run of progress. */
#pragma once

#include "base/error.h"
#include "model/trace.h"

/* The first member of whatever makes the passes, which sets the sink for each. */
struct passes {
    struct trace_sink sink;
    struct trace_sink *output;
    size_t count;
    size_t done;
};

int passes_read(struct passes *passes, const char *path, struct trace_info *info,
                struct fault *fault);
/* Tells the output of the part of this pass that is done. An error from it means: stop. */
int passes_progress(struct trace_sink *sink, double fraction);
