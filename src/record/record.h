/* What a record is, in memory and in the journal. The numbers are part of the journal's format. */
#pragma once

#include "base/util.h"
#include "record/thread_state.h"
#include "sidetrace_private.h"
#include "sidetrace_source.h"

enum record_kind {
    RECORD_BEGIN,
    RECORD_END,       /* of the span that this thread began `id` begins ago */
    RECORD_END_OTHER, /* of any thread's span */
    RECORD_INSTANT,
    RECORD_COUNTER,
    RECORD_WORK,          /* finished work of a device */
    RECORD_TIMED,         /* a finished span from a sink */
    RECORD_STEP,          /* a boundary between two steps */
    RECORD_METADATA,      /* its name is a top-level key of the trace, and its argument the value */
    RECORD_DEVICE,        /* a device's name and properties */
    RECORD_LAUNCH,        /* in place of a call that launched work and is not shown */
    RECORD_TIMED_COUNTER, /* a counter's values from a sink */
    RECORD_SAMPLE,        /* a Python thread's equal samples in a row; its name is the thread's */
    RECORD_KINDS,
};

/* Some kinds keep fields of their own in their first arguments, which have no keys. All are
 * integers, except that TIMED_ROW is a string. */
enum { END_OTHER_THREAD, END_OTHER_INDEX, END_OTHER_FIELDS };
/* STEP_ENDED and STEP_BEGUN are the program's numbers, which are only labels. STEP_INDEX is
 * sidetrace's own count, for the step that ends. */
enum { STEP_ENDED, STEP_ENDED_BEGAN_TICKS, STEP_BEGUN, STEP_FLAGS, STEP_INDEX, STEP_FIELDS };
enum { DEVICE_INDEX, DEVICE_FIELDS };
enum { LAUNCH_CORRELATION, LAUNCH_FIELDS };
enum { TIMED_COUNTER_NS, TIMED_COUNTER_FIELDS };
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
/* Each argument of a sample is a frame, outermost first: an integer is the line, and its key is
 * "function\nfile"; a text is "function\nfile\nline". SAMPLE_STATE is a thread_state with flags. */
enum {
    SAMPLE_START_NS,
    SAMPLE_END_NS,
    SAMPLE_TID,
    SAMPLE_STATE,
    SAMPLE_COUNT,
    SAMPLE_DISCARDED,
    SAMPLE_FIELDS
};
enum sample_flags {
    SAMPLE_HOLDS_GIL = 0x10,
    SAMPLE_HAS_WOKEN = 0x20, /* it is blocked, but has run since the sample before */
};
#define SAMPLE_STATE_BITS 0x0f
#define RECORD_MAX_FIELDS WORK_FIELDS
#define RECORD_MAX_DEVICES 64
#define WORK_MAX_DURATION_NS (INT64_C(1) << 56)

/* 0 for a value that is no kind. */
static inline size_t record_field_count(unsigned kind)
{
    static const uint8_t counts[RECORD_KINDS] = {
        [RECORD_END_OTHER] = END_OTHER_FIELDS,
        [RECORD_WORK] = WORK_FIELDS,
        [RECORD_TIMED] = TIMED_FIELDS,
        [RECORD_STEP] = STEP_FIELDS,
        [RECORD_DEVICE] = DEVICE_FIELDS,
        [RECORD_LAUNCH] = LAUNCH_FIELDS,
        [RECORD_TIMED_COUNTER] = TIMED_COUNTER_FIELDS,
        [RECORD_SAMPLE] = SAMPLE_FIELDS,
    };
    return kind < RECORD_KINDS ? counts[kind] : 0;
}

/* A journal's reader stops at a record for which this is false. */
static inline bool record_fields_are_valid(unsigned kind, const int64_t *fields)
{
    if (kind == RECORD_DEVICE)
        return (uint64_t)fields[DEVICE_INDEX] < RECORD_MAX_DEVICES;
    if (kind == RECORD_SAMPLE)
        return (uint64_t)fields[SAMPLE_TID] <= INT32_MAX &&
               (fields[SAMPLE_STATE] & SAMPLE_STATE_BITS) < THREAD_STATES &&
               (uint64_t)fields[SAMPLE_COUNT] - 1 < INT32_MAX &&
               (uint64_t)fields[SAMPLE_DISCARDED] <= INT32_MAX;
    return kind != RECORD_WORK || ((uint64_t)fields[WORK_DEVICE] < RECORD_MAX_DEVICES &&
                                   (uint64_t)fields[WORK_STREAM] + 1 <= UINT64_C(1) << 32 &&
                                   (uint64_t)fields[WORK_DURATION_NS] <= WORK_MAX_DURATION_NS);
}

enum work_flags { WORK_ANNOTATED = 1 }; /* the annotation around its launch is shown over it */

/* A span whose last argument starts a flow of this name is a launch, and the value is the
 * correlation of its work. */
#define LAUNCH_FLOW SIDETRACE_LAUNCH_FLOW

/* The only argument of a Python call that was already running when it was recorded. */
#define RUNNING_KEY "clipped"
/* An argument of a step's span, if its index is not its number. */
#define STEP_INDEX_KEY "step index"
/* The last two arguments of a span in an asyncio task. */
#define TASK_NAME_KEY "Task"
#define TASK_ID_KEY "Task id"

enum step_flags {
    STEP_ENDED_INSIDE = 1,  /* the step that ends is in the window */
    STEP_ENDED_CLIPPED = 2, /* but began before it */
    STEP_BEGUN_INSIDE = 4,
};

/* Bit numbers that no mask includes. */
#define ACTIVITY_GC 60    /* a span over a garbage collection, and an instant with its result */
#define ACTIVITY_PAUSE 63 /* a span over a paused interval */
#define RECORD_MAX_ARGS 255

/* In memory a record is a head slot and `following` more: its name if that is not interned, then
 * its arguments. A string's slot is followed by the bytes, padded to whole slots. */
struct slot {
    uint64_t value;   /* head: ticks; argument: the value, or the length of a string */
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

static inline struct slot slot_of_field(int64_t value)
{
    return (struct slot){.value = (uint64_t)value, .kind = SIDETRACE_ARG_INT};
}

/* A string's slot needs its length or its name in place of the value. */
static inline struct slot slot_of_arg(const struct sidetrace_arg *arg)
{
    return (struct slot){
        .value = (uint64_t)arg->value.integer, .id = arg->key, .kind = (uint8_t)arg->type};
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

/* Whether a report counts it. Ends, steps, metadata, devices, launch marks, samples, paused
 * intervals and garbage collections are not counted. */
static inline bool record_is_event(unsigned kind, unsigned activity)
{
    return kind != RECORD_END && kind != RECORD_END_OTHER &&
           (kind < RECORD_STEP || kind == RECORD_TIMED_COUNTER) && activity < ACTIVITY_GC;
}

/* Its ticks do not say when it happened: it has times of its own, or none. */
static inline bool record_is_from_sink(unsigned kind)
{
    return kind == RECORD_WORK || kind == RECORD_TIMED || kind == RECORD_DEVICE ||
           kind == RECORD_TIMED_COUNTER || kind == RECORD_SAMPLE;
}
