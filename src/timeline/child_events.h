/* Passes on what a child process recorded inside its parent's window, with ids of its own. */
#pragma once

#include "model/trace.h"

/* Set the first four members and zero the rest. */
struct child_events {
    struct trace_sink *parent; /* NULL only counts */
    int64_t start_ns;
    int64_t end_ns;
    int64_t id_offset;

    struct trace_sink sink;
    int64_t count; /* of those that a report counts */
    struct trace_event arrow_start;
};

/* The sink to read the child's journal into. */
struct trace_sink *child_events_sink(struct child_events *events);
