/* What a record is, in memory and in the journal. The numbers are part of the journal's format. */
#pragma once

#include "base/util.h"
#include "sidetrace_private.h"

enum record_kind {
    RECORD_BEGIN,
    RECORD_END,       /* of the span that this thread began `id` begins ago */
    RECORD_END_OTHER, /* of any thread's span */
    RECORD_INSTANT,
    RECORD_COUNTER,
    RECORD_STEP,  /* a boundary between two steps */
    RECORD_TIMED, /* a finished span from a sink */
    RECORD_WORK,  /* finished work of a device */
    RECORD_KINDS,
};

/* Four kinds keep fields of their own in their first arguments, which have no keys. */
enum { END_OTHER_THREAD, END_OTHER_INDEX, END_OTHER_FIELDS };
enum { STEP_ENDED, STEP_ENDED_BEGAN_TICKS, STEP_BEGUN, STEP_FLAGS, STEP_FIELDS };
enum { TIMED_START_NS, TIMED_END_NS, TIMED_ROW, TIMED_FIELDS };
enum {
    WORK_START_NS,
    WORK_DURATION_NS,
    WORK_DEVICE,
    WORK_STREAM,
    WORK_CORRELATION,
    WORK_FLAGS,
    WORK_FIELDS
};
#define RECORD_MAX_FIELDS WORK_FIELDS
#define RECORD_MAX_DEVICES 64

enum work_flags { WORK_ANNOTATED = 1 }; /* the annotation around its launch is shown over it */

/* A record whose last argument starts a flow of this name is a launch, and the value is the
 * correlation of its work. */
#define LAUNCH_FLOW "ac2g"

/* The only argument of a Python call that was already running when it was recorded. */
#define RUNNING_KEY "clipped"
/* The last two arguments of a span in an asyncio task. */
#define TASK_NAME_KEY "Task"
#define TASK_ID_KEY "Task id"

enum step_flags {
    STEP_ENDED_INSIDE = 1,  /* the step that ends is in the window */
    STEP_ENDED_CLIPPED = 2, /* but began before it */
    STEP_BEGUN_INSIDE = 4,
};

/* Bit numbers that no mask includes. */
#define ACTIVITY_METADATA 59 /* an instant with a top-level key of the trace, and its value */
#define ACTIVITY_GC 60       /* a span over a garbage collection, and an instant with its result */
#define ACTIVITY_DEVICE 61   /* an instant with a device's name and properties */
#define ACTIVITY_LAUNCH 62   /* an instant in place of a call that is not shown */
#define ACTIVITY_PAUSE 63    /* a span over a paused interval */
#define RECORD_MAX_ARGS 255

/* In memory a record is a head slot and `following` more: its name if that is not interned, then
 * its arguments. A slot of text is followed by the bytes, padded to whole slots. */
struct slot {
    uint64_t value;   /* head: ticks; argument: the value, or the length of text */
    uint32_t id;      /* head: the name, or 0 if it follows; argument: the key */
    uint8_t kind;     /* head: record_kind; argument: sidetrace_arg_type, with SLOT_INTERNED */
    uint8_t activity; /* a bit number */
    uint16_t following;
};

enum { SLOT_INTERNED = SIDETRACE_PRIVATE_INTERNED, ARG_BUNDLE = SIDETRACE_PRIVATE_BUNDLE };
#define ARG_LAST_TYPE SIDETRACE_ARG_JSON

static inline bool arg_is_text(unsigned type)
{
    return type == SIDETRACE_ARG_TEXT || type == SIDETRACE_ARG_JSON;
}

static inline size_t slots_for_bytes(size_t length)
{
    return (length + sizeof(struct slot) - 1) / sizeof(struct slot);
}

static inline const struct slot *slot_after_arg(const struct slot *arg)
{
    return arg + 1 + (arg_is_text(arg->kind) ? slots_for_bytes(arg->value) : 0);
}

static inline const struct slot *slot_first_arg(const struct slot *head)
{
    return head->id == 0 ? slot_after_arg(head + 1) : head + 1;
}

/* Steps, paused intervals, garbage collections, devices and marks are the trace's frame, and are
 * not counted among its events. */
static inline bool record_is_event(unsigned kind, unsigned activity)
{
    return kind != RECORD_END && kind != RECORD_END_OTHER && kind != RECORD_STEP &&
           activity < ACTIVITY_METADATA;
}
