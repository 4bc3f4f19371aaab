/* Kernels, copies and fills, each tied to the span that launched it. It holds 48 bytes for each. */
#pragma once

#include "analysis/labels.h"
#include "analysis/span_list.h"

#define BEFORE_THE_TRACE INT64_MIN

struct work {
    struct interval time;
    union {
        struct {
            int64_t correlation;
            int64_t operator_id;
        };
        /* After device_work_link: its launch's time or, without one, the best guess at it. */
        struct interval launched;
    };
    uint32_t label;
    uint32_t stream; /* a row */
    uint32_t launch; /* the runtime call or, without one, the operator; or NO_SPAN */
    uint8_t work_class;
    uint8_t phase;
};

/* A zeroed one is empty. */
struct device_work {
    ARRAY(struct work) all; /* after device_work_link: by device, and then by start */
    struct row_table streams;
    bool has_launches;
    bool computes; /* or communicates */
};

/* Both return 0 or -ENOMEM. The host's spans must be nested before linking. */
int device_work_add(struct device_work *work, const struct trace_event *event, uint32_t label);
int device_work_link(struct device_work *work, const struct span_list *spans,
                     struct labels *labels);
/* Leaves it empty. */
void device_work_free(struct device_work *work);

/* Some of the work: that of one device. */
struct work_range {
    struct work *items;
    size_t count;
};

/* Starts from a zeroed range, and gives false after the last device. */
bool device_work_next_device(const struct device_work *work, struct work_range *range);
/* The operator that launched it or else the innermost other span, as a position; or NO_SPAN. */
uint32_t work_origin(const struct work *work, const struct span_list *spans,
                     const struct labels *labels);

static inline int64_t work_launch_delay_ns(const struct work *work)
{
    return MAX(saturating_subtract(work->time.start_ns, work->launched.end_ns), 0);
}

static inline const struct label *label_of_span(const struct labels *labels,
                                                const struct span_list *spans, uint32_t span)
{
    return &labels->all.items[spans->all.items[span].label];
}

/* Far deeper than operators nest. It bounds the walks from a span to those around it. */
enum { MAX_ANCESTORS = 64 };

/* A loop in which `at` is a span's position, and then that of each one around it. */
#define EACH_ANCESTOR(at, spans, span)                                                        \
    for (uint32_t at = (span), at##_depth = 0; (at) != NO_SPAN && at##_depth < MAX_ANCESTORS; \
         (at) = (spans)->parents[at], at##_depth++)
