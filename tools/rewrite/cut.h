/* A producer that gives a part of a trace: some steps, a range of time, the longer spans. */
#pragma once

#include "writers/convert.h"

struct cut {
    struct event_producer producer;
    const char *path;
    const char *beside; /* temporary files go in this path's directory */
    int64_t first_step; /* SIDETRACE_UNSET for all steps */
    int64_t last_step;
    int64_t from_ns; /* after the trace's first event */
    int64_t to_ns;
    int64_t min_duration_ns;
};

/* One that keeps everything, until members are changed. */
struct cut cut_of(const char *path, const char *beside);
bool cut_keeps_everything(const struct cut *cut);
