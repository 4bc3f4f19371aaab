#include "stacks/sampling_thread.h"

#include <unistd.h>

#include "base/eventcount.h"
#include "base/safe_read.h"
#include "base/syscalls.h"
#include "runtime/thread.h"
#include "stacks/pace.h"

/* Under the promised 5%, with room for what a round costs beyond its allowance. */
#define MAX_CPU_SHARE 0.045
/* From linux/close_range.h, which older systems lack. */
enum { UNSHARE_DESCRIPTORS = 2 };

struct lock sampling_lock = LOCK_INIT(LOCK_SAMPLER);
static bool has_thread;
static struct schedule {
    round_taker *take_round; /* NULL while it is stopped */
    struct pace pace;
    int64_t round_ns;
} schedules[SAMPLING_USERS];
static struct eventcount changed;
static double max_share = MAX_CPU_SHARE;

/* Returns when the next is due. */
static int64_t take_due_round(struct schedule *schedule)
{
    int64_t now_ns = monotonic_ns();
    if (!schedule->take_round)
        return NEVER;
    if (now_ns < schedule->pace.due_ns)
        return schedule->pace.due_ns;
    schedule->take_round(schedule->round_ns, now_ns);
    schedule->round_ns = now_ns;
    return pace_next_ns(&schedule->pace, monotonic_ns(), clock_ns(CLOCK_THREAD_CPUTIME_ID));
}

static void *run_sampler(void *unused)
{
    thread_become_punctual("sidetrace-stack");
    safe_read_remember_pid();
#ifdef SYS_close_range
    /* With a table of its own, the files that it keeps opening take none of the job's numbers. */
    syscall(SYS_close_range, 0, ~0U, UNSHARE_DESCRIPTORS);
#endif
    for (;;) {
        uint32_t seen = eventcount_read(&changed);
        int64_t next_ns = NEVER;
        lock_take(&sampling_lock);
        for (size_t user = 0; user < SAMPLING_USERS; user++) {
            int64_t due_ns = take_due_round(&schedules[user]);
            next_ns = MIN(next_ns, due_ns);
        }
        lock_give(&sampling_lock);
        eventcount_wait(&changed, seen, next_ns);
    }
    return unused;
}

int sampling_start(enum sampling_user user, int64_t rate, round_taker *take_round)
{
    int err = has_thread ? 0 : thread_start(run_sampler, NULL);
    has_thread = err == 0;
    if (err)
        return err;
    int64_t interval_ns = SECOND / rate;
    schedules[user] = (struct schedule){
        take_round, {interval_ns, .max_share = max_share}, monotonic_ns() - interval_ns};
    eventcount_notify(&changed);
    return 0;
}

void sampling_stop(enum sampling_user user)
{
    schedules[user].take_round = NULL;
}

void sampling_lift_limit(void)
{
    max_share = 1;
}

void sampling_forget_parent(void)
{
    lock_reset(&sampling_lock);
    has_thread = false;
    memset(schedules, 0, sizeof schedules);
}
