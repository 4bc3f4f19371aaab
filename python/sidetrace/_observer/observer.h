/* What the observer, which is compiled for one build of PyTorch, offers the extension. */
#pragma once

#include <stdbool.h>

struct sidetrace_request;
struct sidetrace_private_block;
typedef struct sidetrace_private_site site_finder(bool is_backward);

#define OBSERVER_SYMBOL "sidetrace_observer"
#define OPTIMIZER_STEP_SOURCE "optimizer"

/* A process group that the program has made. The list only grows, and is never freed. */
struct group_name {
    const struct group_name *older;
    const char *text;
};

/* No fork may happen during `install` or `configure`: PyTorch then holds a lock of its own, on
 * which the child would hang at its first operator. */
struct observer {
    /* Once. Tests that PyTorch behaves as its headers say. */
    bool (*install)(void);
    /* Adds the callback that the request needs, or none for NULL. */
    bool (*configure)(const struct sidetrace_request *request);
    /* Off for NULL. Gives NULL, or a sentence on the allocations that will be missing. */
    const char *(*watch_memory)(site_finder *find_site);
    /* Of a TensorImpl. It leaves `block` alone if there is none on the CPU or a GPU. */
    void (*find_block)(const void *tensor, struct sidetrace_private_block *block);
    /* True if this thread is inside an optimizer's annotation; the step then ends when that does.
     */
    bool (*defer_step)(void);
    /* Before `configure`. Any thread may call `newest`, which gives NULL until there is one. */
    void (*follow_groups)(const struct group_name *(*newest)(void));
};
