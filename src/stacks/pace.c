#include "stacks/pace.h"

/* Enough for the first round, which finds nothing cached. */
#define MAX_ALLOWANCE_NS (0.5 * MILLISECOND)

int64_t pace_next_ns(struct pace *pace, int64_t now_ns, int64_t cpu_ns)
{
    if (pace->last_ns == 0) {
        pace->allowance_ns = MAX_ALLOWANCE_NS;
        pace->due_ns = now_ns;
    } else {
        pace->allowance_ns += pace->max_share * (double)(now_ns - pace->last_ns) -
                              (double)(cpu_ns - pace->last_cpu_ns);
        pace->allowance_ns = MIN(pace->allowance_ns, MAX_ALLOWANCE_NS);
    }
    pace->last_ns = now_ns;
    pace->last_cpu_ns = cpu_ns;
    /* From 0.75 to 1.25 intervals, so that a loop with the same period is not always met at one
     * line. Rounds that were missed are not made up for. */
    pace->random = hash_add(pace->random, now_ns);
    int64_t quarter_ns = pace->interval_ns / 4;
    pace->due_ns += 3 * quarter_ns + (int64_t)(pace->random % (uint64_t)(2 * quarter_ns + 1));
    int64_t repaid_ns = (int64_t)(-pace->allowance_ns / pace->max_share);
    pace->due_ns = MAX(pace->due_ns, now_ns + MAX(quarter_ns, repaid_ns));
    return pace->due_ns;
}
