/* Passes on what a child process recorded inside its parent's window, with ids of its own. */
#pragma once

#include "model/trace.h"

/* Set the first four members and zero the rest. */
struct child_events {
    struct event_consumer *parent; /* NULL only counts */
    int64_t start_ns;
    int64_t end_ns;
    int64_t id_offset;

    struct event_consumer consumer;
    int64_t count; /* of those that a report counts */
    struct trace_event flow_start;
};

/* The consumer to read the child's journal into. */
struct event_consumer *child_events_sink(struct child_events *events);
