/* How a trace tells of allocations. docs/memory.md describes it. */
#pragma once

#include "base/util.h"

/* Kineto's instants, and their arguments. */
#define MEMORY_EVENT "[memory]"
#define FAILURE_EVENT "[OutOfMemory]"
#define ADDRESS_KEY "Addr"
#define BYTES_KEY "Bytes"
#define ALLOCATED_KEY "Total Allocated"
#define RESERVED_KEY "Total Reserved"
#define DEVICE_TYPE_KEY "Device Type"
#define DEVICE_ID_KEY "Device Id"
enum { DEVICE_TYPE_CPU, DEVICE_TYPE_CUDA };

/* Ours. Places are written as samples' frames are. */
#define KIND_EVENT "[memory kind]"
#define EARLIER_EVENT "[memory from before]"
#define PLACE_KEY "Place"
#define LIBRARY_PLACE_KEY "Library place"
#define MODULE_KEY "Module"
#define OPERATOR_KEY "Operator"
#define PHASE_KEY "Phase"
#define KIND_KEY "Kind"
#define UNCOUNTED_KEY "Uncounted"
#define HEAP_KEY "Heap"
#define LIMIT_KEY "Limit"
#define RESIDENT_KEY "resident bytes" /* of a step */
/* A snapshot's top-level key. */
#define HOLDERS_KEY "memory_holders"
#define FAILURE_TRIGGER "out_of_memory"

enum memory_kind {
    MEMORY_UNKNOWN,
    /* The job tells these three. */
    MEMORY_PARAMETERS,
    MEMORY_GRADIENTS,
    MEMORY_OPTIMIZER_STATE,
    /* These follow from a block's life. */
    MEMORY_ACTIVATIONS,
    MEMORY_TEMPORARIES,
    MEMORY_KEPT,
    MEMORY_BEFORE,
    MEMORY_UNLISTED,
    MEMORY_KINDS
};
enum { TOLD_KINDS = MEMORY_OPTIMIZER_STATE + 1 };

enum memory_phase {
    MEMORY_IN_OTHER,
    MEMORY_IN_DATA,
    MEMORY_IN_FORWARD,
    MEMORY_IN_BACKWARD,
    MEMORY_IN_OPTIMIZER,
    MEMORY_PHASES
};

static inline const char *memory_kind_name(enum memory_kind kind)
{
    static const char *const names[MEMORY_KINDS] = {
        "",     "parameters",     "gradients", "optimizer_state", "activations", "temporaries",
        "kept", "before_capture", "unlisted"};
    return names[kind];
}

static inline const char *memory_phase_name(enum memory_phase phase)
{
    static const char *const names[MEMORY_PHASES] = {"other", "data", "forward", "backward",
                                                     "optimizer"};
    return names[phase];
}

/* These two give the first value for any other name. */
static inline enum memory_kind memory_kind_named(struct text name)
{
    enum memory_kind kind = MEMORY_KINDS - 1;
    while (kind > MEMORY_UNKNOWN && !text_is(name, memory_kind_name(kind)))
        kind--;
    return kind;
}

static inline enum memory_phase memory_phase_named(struct text name)
{
    enum memory_phase phase = MEMORY_PHASES - 1;
    while (phase > MEMORY_IN_OTHER && !text_is(name, memory_phase_name(phase)))
        phase--;
    return phase;
}
