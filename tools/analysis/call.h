/* One event, as the analyses see it. */
#pragma once

#include "analysis/flops.h"
#include "analysis/intervals.h"
#include "base/string_table.h"
#include "model/trace.h"
#include "model/xla.h"

#define SEQUENCE_KEY "Sequence number"
#define THREAD_KEY "Fwd thread id" /* above 0 for a backward operator */
#define COMPILE_SPAN "torch.compile"

enum call_kind {
    CALL_OPERATOR,
    CALL_ANNOTATION,
    CALL_STEP,
    CALL_VENDOR,
    CALL_PYTHON,
    CALL_MEMORY,
    CALL_DEVICE_WORK,
    CALL_DEVICE_ANNOTATION,
    CALL_XLA_OP,
    CALL_XLA_HOST, /* on a row of XLA's, which cannot be matched with a thread */
    CALL_FOREIGN,  /* a span of an unknown category, or of none */
    CALL_OTHER,
    /* No table of calls has these. */
    CALL_SAMPLE,
    CALL_GC,
};

static inline bool call_kind_is_on_host(enum call_kind kind)
{
    return kind <= CALL_PYTHON || kind > CALL_OTHER;
}

static inline struct interval interval_of_event(const struct trace_event *event)
{
    return (struct interval){event->start_ns, saturating_add(event->start_ns, event->duration_ns)};
}

struct cost {
    int64_t time_ns; /* on the host */
    int64_t device_ns;
    int64_t bytes; /* allocated less freed */
    int64_t device_bytes;
};

struct call {
    enum call_kind kind;
    bool is_backward;
    bool is_hidden; /* what it used counts as its parent's */
    const struct text *name;
    const struct text *shapes; /* JSON, or empty */
    const struct text *module; /* of an HLO operation; else NULL */
    int64_t pid;
    int64_t tid;
    int64_t start_ns;
    int64_t id;
    int64_t sequence; /* autograd's, or SIDETRACE_UNSET */
    int64_t flops;
    struct cost total;
    struct cost self;

    /* Set by call_tree_link. */
    struct call *parent; /* of a device's work, the call that launched it */
    struct call *frame;  /* the innermost Python call around it, or around its forward operator */
    size_t children;
};

/* The names of Kineto's categories, but "step", "memory" and "device_work" for those kinds. */
const char *call_kind_name(enum call_kind kind);
enum call_kind call_kind_of(const struct trace_event *event);
bool read_step_number(struct text name, int64_t *number);
/* The keys that call_from_event reads, as `event_consumer.wanted_args` takes them. */
extern const char *const call_args[];
/* Its own usage is all of its total so far. False without memory. */
bool call_from_event(struct call *call, const struct trace_event *event,
                     struct string_table *strings, bool keeps_shapes);

void cost_add(struct cost *sum, struct cost more);
