/* A producer that lays several traces on one timeline. */
#pragma once

#include "writers/convert.h"

struct merge {
    struct event_producer producer;
    char *const *paths;
    size_t count;
    bool is_for_xspace; /* which has all hosts' rows in one plane, and few planes for devices */
    /* Called once for each trace, before anything is sent. */
    void (*on_trace)(void *context, const char *path, const struct trace_info *info);
    void *context;
};

/* The producer's function. */
int merge_read(struct event_producer *producer, struct event_consumer *consumer,
               struct trace_info *info, struct error *error);
