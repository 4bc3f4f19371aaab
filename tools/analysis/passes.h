/* Reads traces several times for one consumer, which sees a single run of progress. */
#pragma once

#include "base/error.h"
#include "model/trace.h"

/* The first member of whatever makes the passes, which sets the consumer for each. */
struct passes {
    struct event_consumer consumer;
    struct event_consumer *output;
    size_t count;
    size_t done;
};

int passes_read(struct passes *passes, const char *path, struct trace_info *info,
                struct error *error);
/* Tells the output of the part of this pass that is done. An error from it means: stop. */
int passes_progress(struct event_consumer *consumer, double fraction);
