/* What ties work on a device to the call that launched it. */
#pragma once

#include "model/trace.h"

/* A kernel, a copy or a wait. The names with capitals are Kineto's until 2022. */
static inline bool is_launched_work(const struct trace_event *event)
{
    static const char *const categories[] = {"kernel", "gpu_memcpy", "gpu_memset", "cuda_sync",
                                             "Kernel", "Memcpy",     "Memset"};
    for (size_t at = 0; at < COUNT_OF(categories); at++)
        if (text_is(event->category, categories[at]))
            return true;
    return false;
}

/* 0 if it has none. */
static inline int64_t correlation_of(const struct trace_event *event)
{
    for (size_t at = 0; at < event->arg_count; at++)
        if (event->args[at].type == SIDETRACE_ARG_INT &&
            text_is(event->args[at].key, "correlation"))
            return event->args[at].integer;
    return 0;
}
