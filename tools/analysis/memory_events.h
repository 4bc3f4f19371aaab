/* What a trace says of memory. */
#pragma once

#include "analysis/threads.h"
#include "model/memory.h"

#define MEMORY_ARGS                                                                                \
    ADDRESS_KEY, BYTES_KEY, ALLOCATED_KEY, DEVICE_TYPE_KEY, DEVICE_ID_KEY, PLACE_KEY,              \
        LIBRARY_PLACE_KEY, MODULE_KEY, OPERATOR_KEY, PHASE_KEY, KIND_KEY, UNCOUNTED_KEY, HEAP_KEY, \
        LIMIT_KEY, RESIDENT_KEY
#define NO_CHANGE UINT32_MAX
enum { CHART_OWNERS = 9, CHART_COLUMNS = 300 };

struct memory_point {
    int64_t time_ns;
    int64_t bytes;
};

typedef ARRAY(struct memory_point) memory_series;

/* What made some blocks. */
struct memory_owner {
    uint32_t device;
    const struct frame *stack; /* NULL if it is not known, like the next three */
    const struct text *module;
    const struct text *operator_name;
    const struct text *phase_name;
    enum memory_phase phase;
    int64_t growth; /* in bytes a step */
    bool keeps;     /* some of its blocks outlive a whole step */
};

struct memory_request {
    int64_t bytes; /* 0 if there is none */
    uint32_t owner;
    bool has_failed;
};

/* Each column has the bytes of the largest lines and then of the rest, at its highest moment. */
struct memory_chart {
    struct interval time;
    size_t owners;
    uint64_t keys[CHART_OWNERS]; /* of rows of memory_lines */
    int64_t columns[CHART_COLUMNS][CHART_OWNERS + 1];
};

struct memory_device {
    int64_t pid;
    int64_t type;
    int64_t index;
    uint32_t nobody; /* the owner of what has none */
    int64_t limit;   /* or 0 */
    struct memory_request request;
    int64_t recent_growth; /* of a snapshot's total, in bytes a step */
    memory_series heap;    /* libc's, at the start of each step */

    /* Set by memory_finish. */
    const struct text *name; /* such as "cuda:0" */
    struct memory_point peak;
    uint32_t peak_owner; /* of the block that made it */
    int64_t peak_step;   /* or SIDETRACE_UNSET */
    int64_t earlier;     /* the part of the peak that was made before the capture */
    int64_t growth;
    bool may_be_queue; /* frees of its older blocks are not known */
    int64_t kinds_at_peak[MEMORY_KINDS];
    int64_t kinds_at_most[MEMORY_KINDS];
    int64_t nameless_at_end[MEMORY_KINDS];
    struct memory_chart *chart; /* NULL for a snapshot */
};

enum change_type { CHANGE_ALLOCATION, CHANGE_FREE, CHANGE_KIND, CHANGE_EARLIER, CHANGE_FAILURE };

struct memory_change {
    int64_t time_ns;
    uint64_t address;
    int64_t bytes; /* never negative */
    int64_t total; /* after it; of CHANGE_EARLIER, the bytes that totals lack */
    uint32_t owner;
    uint8_t type;
    uint8_t kind;
    /* Positions of other changes, or NO_CHANGE. */
    uint32_t ended_by; /* of an allocation; until they are sorted, any change's own position */
    uint32_t ends;
};

/* A snapshot's blocks of one owner. */
struct memory_holder {
    uint32_t owner;
    enum memory_kind kind;
    int64_t bytes;
};

/* A zeroed one is empty. */
struct memory {
    ARRAY(struct memory_device) devices;
    ARRAY(struct memory_owner) owners;
    struct map positions; /* from hashes of both to a position plus one */
    const struct frame *root;
    ARRAY(struct memory_change) changes; /* only until memory_finish, unless `keeps_changes` */
    bool keeps_changes;
    bool is_snapshot;
    ARRAY(struct memory_holder) holders;
    memory_series resident;  /* at the end of each step */
    int64_t resident_growth; /* in bytes a step; set by memory_finish */
};

/* 0 or -ENOMEM. Texts and frames are kept in `threads`. */
int memory_add(struct memory *memory, struct threads *threads, const struct trace_event *event);
void memory_free(struct memory *memory);
