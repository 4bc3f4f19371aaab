/* What ties work on a device to the call that launched it. */
#pragma once

#include "analysis/call.h"

/* A kernel, a copy or a wait. */
static inline bool is_launched_work(const struct trace_event *event)
{
    return call_kind_of(event) == CALL_DEVICE_WORK || text_is(event->category, "cuda_sync");
}

/* 0 if it has none. */
static inline int64_t correlation_of(const struct trace_event *event)
{
    return event_integer(event, "correlation", 0);
}
