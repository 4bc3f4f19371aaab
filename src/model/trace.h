/* The event stream: what every reader produces, and every writer and analysis consumes. */
#pragma once

#include "base/number.h"
#include "model/job_facts.h"
#include "model/samples.h"
#include "model/xla.h"
#include "sidetrace.h"

#define STEP_NAME_PREFIX "ProfilerStep#"
/* A device's pid is its number, plus this if that is the pid of the process. */
#define SPARE_PID_OFFSET 5000000
/* Keeps the sum of a start and a duration from overflowing. */
#define LARGEST_TIME_NS (INT64_MAX / 2)

struct trace_arg {
    struct text key;
    enum sidetrace_arg_type type;
    union {
        int64_t integer;
        double real;
        struct text text;
    };
};

enum trace_event_kind {
    EVENT_SPAN,
    EVENT_INSTANT,
    EVENT_COUNTER,
    EVENT_FLOW_START,
    EVENT_FLOW_END,
    EVENT_ROW_NAME,
    EVENT_CHILD_NAME,  /* the pid is another process's; a category, if any, is its label */
    EVENT_DEVICE_NAME, /* the pid stands for a device */
    EVENT_DEVICE,      /* its arguments are the properties */
    EVENT_METADATA,    /* its name is a top-level key, and its argument the value */
};

/* Events come in no particular order. Their texts last only until the sink returns. */
struct trace_event {
    enum trace_event_kind kind;
    struct text category;
    struct text name;
    int64_t pid;
    int64_t tid;
    int64_t start_ns; /* since the Unix epoch, where the file tells */
    int64_t duration_ns;
    int64_t self_ns;    /* without the spans directly inside it, or SIDETRACE_UNSET if not known */
    int64_t id;         /* a span's external id or 0, or the id of a flow */
    bool is_clipped;    /* it began before the window */
    bool is_unfinished; /* it had not ended when the window did */
    bool flow_goes_on;  /* of a flow's end: it is a step, which another end may follow */
    bool is_in_piece;   /* the consumer also gets it as an xplane_piece */
    const struct trace_arg *args;
    size_t arg_count;
};

/* NULL if it has none with that key and type. */
static inline const struct trace_arg *event_find_arg(const struct trace_event *event,
                                                     const char *key, enum sidetrace_arg_type type)
{
    for (size_t at = 0; at < event->arg_count; at++)
        if (event->args[at].type == type && text_is(event->args[at].key, key))
            return &event->args[at];
    return NULL;
}

/* Some tools write 1024 back as 1024.0, or as "1024". */
static inline int64_t event_integer(const struct trace_event *event, const char *key,
                                    int64_t otherwise)
{
    for (size_t at = 0; at < event->arg_count; at++) {
        const struct trace_arg *arg = &event->args[at];
        if (arg->type == SIDETRACE_ARG_INT && text_is(arg->key, key))
            return arg->integer;
        if (arg->type == SIDETRACE_ARG_DOUBLE && text_is(arg->key, key) && arg->real > -0x1p62 &&
            arg->real < 0x1p62 && arg->real == (double)(int64_t)arg->real)
            return (int64_t)arg->real;
        int64_t quoted;
        if (arg->type == SIDETRACE_ARG_TEXT && text_is(arg->key, key) &&
            number_scaled(arg->text, 1, &quoted) == 0)
            return quoted;
    }
    return otherwise;
}

/* Empty if it has none. */
static inline struct text event_text(const struct trace_event *event, const char *key)
{
    const struct trace_arg *arg = event_find_arg(event, key, SIDETRACE_ARG_TEXT);
    return arg ? arg->text : TEXT("");
}

/* The same of a list or an object. */
static inline struct text event_json(const struct trace_event *event, const char *key)
{
    const struct trace_arg *arg = event_find_arg(event, key, SIDETRACE_ARG_JSON);
    return arg ? arg->text : TEXT("");
}

/* Whether a report counts it. The rest is the trace's frame. */
static inline bool trace_event_is_counted(const struct trace_event *event)
{
    return event->kind <= EVENT_COUNTER && !text_is(event->category, "paused") &&
           !text_is(event->category, "gc") && !text_is(event->category, SAMPLE_CATEGORY) &&
           !text_is(event->category, "gpu_user_annotation") &&
           !text_starts(event->name, STEP_NAME_PREFIX);
}

/* Who was recorded, beyond what the report says. */
struct process_facts {
    char name[64];
    char backend[64];
    int64_t world_size;
};

struct trace_info {
    struct process_facts process;
    struct job_facts job;
    struct sidetrace_report report; /* of another tool's trace, the rank, host and pid */
    int64_t start_ns;
    bool has_samples;  /* known only of a journal */
    char warning[512]; /* damage that the reader got past, without the file's name; or empty */
};

/* A negative errno from any of these ends the reading. Only `event` must be given. */
struct event_consumer {
    /* Costs a JSON trace a second pass: without it, take the info when the reading ends. */
    int (*begin)(struct event_consumer *sink, const struct trace_info *info);
    int (*event)(struct event_consumer *sink, const struct trace_event *event);
    /* Called often, with the part of the work that is done. */
    int (*progress)(struct event_consumer *sink, double fraction);
    /* A reader may leave out arguments with other keys. Ends with NULL; NULL itself means all. */
    const char *const *wanted_args;
    bool ignores_flows; /* so a reader may leave them out */
    /* That a reader may use, or 0 for one on each processor. Only the caller's calls these. */
    size_t max_threads;
    /* Gets the planes of an XSpace, other than the host's. */
    int (*piece)(struct event_consumer *sink, const struct xplane_piece *piece);
};

static inline int ignore_event(struct event_consumer *sink, const struct trace_event *event)
{
    (void)sink, (void)event;
    return 0;
}
