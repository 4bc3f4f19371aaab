/* What a format gives to be written from the event stream. convert.c has the table of these. */
#pragma once

#include "model/trace.h"
#include "writers/outfile.h"

/* `state` is `state_size` bytes, at first zero. Each call returns 0 or a negative errno. */
struct trace_writer {
    size_t state_size;
    int (*begin)(void *state, struct outfile *file, const struct trace_info *info);
    int (*event)(void *state, const struct trace_event *event);
    /* If it takes long, it calls the consumer's `progress` often, and stops at its error. */
    int (*end)(void *state, struct event_consumer *consumer);
    void (*free)(void *state); /* also after an error, or with no `begin` */
    int (*piece)(void *state, const struct xplane_piece *piece); /* may be NULL */
};

/* Another tool's trace has none, nor does a merged one. */
static inline bool trace_has_report(const struct trace_info *info)
{
    return info->report.id[0] != '\0' || info->report.outcome != SIDETRACE_OUTCOME_RUNNING;
}

extern const struct trace_writer json_format;
extern const struct trace_writer perfetto_format;
extern const struct trace_writer xspace_format;
