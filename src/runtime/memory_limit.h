/* How much of the host's memory the process may have. */
#pragma once

#include "base/util.h"

/* Both are 0 if they cannot be read. */
struct memory_limit {
    int64_t limit;
    int64_t used; /* by all who share the limit, without the cache that can be dropped */
};

/* Of the cgroup that is nearest to its limit, or else of the machine. It reads files. */
struct memory_limit memory_limit_read(void);
