/* What spans have in common with others of their name. Each distinct label is classified once. */
#pragma once

#include "analysis/call.h"
#include "analysis/flops.h"
#include "analysis/kernel_names.h"

#define NO_LABEL UINT32_MAX

enum trait {
    TRAIT_NAMESPACED = 1 << 0, /* an operator such as aten::mm, but not autograd's */
    TRAIT_ATEN = 1 << 1,
    TRAIT_HAS_DEMAND = 1 << 2,
    TRAIT_BACKWARD_NODE = 1 << 3,   /* autograd's span around one */
    TRAIT_UPDATE = 1 << 4,          /* an optimizer's step */
    TRAIT_COLLECTIVE = 1 << 5,      /* the kernels that it launches communicate */
    TRAIT_RUNS_COLLECTIVE = 1 << 6, /* on the host, from its start to its end */
    TRAIT_SYNCHRONISES = 1 << 7,    /* a runtime call that waits for the device */
    TRAIT_FREES = 1 << 8,           /* one that does so only in order to free memory */
    TRAIT_PAGEABLE = 1 << 9,        /* a copy, whose call can wait for it */
    TRAIT_ELEMENTWISE = 1 << 10,
};

/* What a collective says of itself. A text is empty, and a number 0, where it does not. */
struct message {
    struct text name;
    struct text group;
    struct text description; /* of the group */
    struct text ranks;
    int64_t group_size;
    int64_t bytes; /* of its input or its output, whichever is larger */
};

struct label {
    enum call_kind kind;
    unsigned traits;
    enum work_class
        work_class; /* of a device's work: by its name, or else by any of its launches */
    const struct text *name;
    const struct text *category; /* the first that was seen */
    const struct text *shapes;   /* empty unless they are kept */
    const struct text *module;   /* of an HLO operation; else NULL */
    uint64_t name_key;           /* equal in other traces too */
    struct demand demand;
    struct message message;

    /* Of all its spans. */
    int64_t calls;
    int64_t total_ns;
    int64_t self_ns;
    int64_t launch_delay_ns; /* from the end of each launch to the start of its work */
};

/* A zeroed one is empty. */
struct labels {
    bool keeps_shapes;
    bool keeps_demands;
    bool has_operators;
    ARRAY(struct label) all;
    struct string_table strings;
    struct string_table
        positions; /* by kind, from what tells labels apart to a position plus one */
    struct buffer key;
    uint32_t recent[256]; /* a cache of labels without details: positions plus one */
};

/* The keys that labels_take reads for a message, and those for shapes and demands. */
#define MESSAGE_ARGS                                                                             \
    "Collective name", "Process Group Name", "Process Group Description", "Process Group Ranks", \
        "Group size", "In msg nelems", "Out msg nelems", "dtype"
#define DEMAND_ARGS SHAPES_KEY, TYPES_KEY, VALUES_KEY, "flops"

/* The position of the event's label, or NO_LABEL without memory. */
uint32_t labels_take(struct labels *labels, const struct trace_event *event, enum call_kind kind);
void labels_free(struct labels *labels);

static inline void label_count(struct label *label, int64_t total_ns, int64_t self_ns)
{
    label->calls++;
    add_to(&label->total_ns, total_ns);
    add_to(&label->self_ns, self_ns);
}
