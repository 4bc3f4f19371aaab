/* Decides when steps have become slower for good, or a rank stays late: pure functions of the
 * steps.
 */
#pragma once

#include "model/step_record.h"

enum { BLOCK_STEPS = 25, LASTING_BLOCKS = 4, HEALTHY_BLOCKS = 40 };

/* Of one rank. It goes by the medians of blocks of steps. A zeroed one has seen none. */
struct drift {
    int64_t seen;
    int64_t durations_ns[BLOCK_STEPS], collectives_ns[BLOCK_STEPS];
    int64_t block_ns; /* the sum of the block's steps */
    size_t filled;
    int64_t healthy_ns[HEALTHY_BLOCKS];
    size_t healthy_count;
    int64_t usual_for_ns, fast_for_ns;
    /* The run of slow blocks that goes on. */
    size_t slow_blocks;
    int64_t slow_for_ns;
    int64_t slow_since_step;
    int64_t first_step; /* of the block */

    /* The medians of the last whole block. */
    int64_t blocks;
    int64_t step_ns, collective_ns;
};

enum drift_news {
    DRIFT_NONE,
    DRIFT_SETTLED, /* it knows the usual time, for the first time or after a slowdown */
    DRIFT_SLOWER,
};

struct slowdown {
    int64_t since_step, noticed_step;
    int64_t before_ns, after_ns;
};

/* `share` is the increase that counts, such as 0.1. `slowdown` is set for DRIFT_SLOWER. */
enum drift_news drift_add(struct drift *drift, const struct step_record *step, double share,
                          struct slowdown *slowdown);

/* A zeroed one has seen none. */
struct lateness_watch {
    int64_t rank;
    size_t blocks; /* in a row in which the others have waited for it */
    int64_t for_ns;
    size_t calm_blocks;
    bool is_told;
};

struct rank_drift {
    int64_t rank;
    const struct drift *drift;
};

/* Once for each block. The rank that spends least in collectives is the one that the others wait
 * for. Gives by how much once that has lasted, and else 0; `watch->rank` is then the one. */
int64_t lateness_watch_add(struct lateness_watch *watch, const struct rank_drift *ranks,
                           size_t count, double share);
