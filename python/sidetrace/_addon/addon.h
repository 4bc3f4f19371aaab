/* What the add-on, which is compiled for one build of PyTorch, offers the extension: allocations,
 * and the arguments of collectives. */
#pragma once

#include "sidetrace_private.h"

#define ADDON_SYMBOL "sidetrace_addon"

enum { ADDON_MAX_ARGS = 40 };

struct aten_function;

/* A process group that the program has made. The list only grows, and is never freed. */
struct group_name {
    const struct group_name *older;
    const char *text;
};

/* Gets each block that is allocated, without its operator. An address of 0 is a failed request. */
typedef void allocation_noter(struct sidetrace_private_block *block);

struct addon {
    /* Off for NULL. Gives NULL, or a sentence on the allocations that will be missing. */
    const char *(*watch_memory)(allocation_noter *note);
    /* Of a TensorImpl. It leaves `block` alone if there is none on the CPU or a GPU. */
    void (*find_block)(const void *tensor, struct sidetrace_private_block *block);

    /* Begins the span with its own arguments after these, which have room for ADDON_MAX_ARGS. */
    sidetrace_span (*begin_collective)(const struct aten_function *function, uint64_t activity,
                                       bool has_inputs, struct sidetrace_arg *args, size_t count);
    /* At the start of a c10d:: operator. If true, call `end_call` at its end. `newest` gives NULL
     * until there is a group. */
    bool (*begin_call)(const struct group_name *(*newest)(void));
    void (*end_call)(void);
};
