/* Static storage that is zero in the child of a fork, even one that runs no fork handlers. */
#pragma once

#include <sys/mman.h>

#include "base/util.h"

#define LARGEST_PAGE (64 * KIB)

/* A whole page lies somewhere in it. Aligning it instead would add a segment that tools misread. */
struct wiped {
    char bytes[2 * LARGEST_PAGE];
};

static inline void *wiped_place(struct wiped *wiped)
{
    return wiped->bytes + -(uintptr_t)wiped->bytes % LARGEST_PAGE;
}

static inline void wipe_on_fork(struct wiped *wiped)
{
    madvise(wiped_place(wiped), LARGEST_PAGE, MADV_WIPEONFORK);
}
