#include "monitor/watch.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "monitor/actions.h"

/* Synchronous ranks notice one change at about the same step. */
enum { ECHO_BLOCKS = LASTING_BLOCKS };

struct watched {
    const struct monitored_rank *rank;
    struct drift drift;
    int64_t last_step_ns, last_end_unix_ns;
    int64_t quiet_until[ACTION_LATE_RANK]; /* the block up to which such news are an echo */
};

static struct {
    const struct monitor_options *options;
    ARRAY(struct watched) ranks;
    struct lateness_watch lateness;
    int64_t compared_blocks; /* of the first rank that still steps */
    int64_t next_capture_ns;
} watch;

static struct watched *find(const struct monitored_rank *rank)
{
    ARRAY_EACH (watched, &watch.ranks)
        if (watched->rank == rank)
            return watched;
    struct watched *added = ARRAY_PUSH(&watch.ranks);
    if (added)
        added->rank = rank;
    return added;
}

static void act_once(const struct watched *source, const struct action *action)
{
    if (source->drift.blocks < source->quiet_until[action->kind])
        return;
    ARRAY_EACH (watched, &watch.ranks) {
        watched->quiet_until[action->kind] = watched->drift.blocks + ECHO_BLOCKS;
        if (action->kind == ACTION_SLOWDOWN) /* or one at the threshold would tell of it later */
            watched->drift.healthy_count = watched->drift.slow_blocks = 0;
    }
    actions_add(action);
}

static void add_steps(struct step_consumer *self, const struct monitored_rank *rank,
                      const struct step_record *records, size_t count)
{
    (void)self;
    static struct action action;
    struct watched *watched = find(rank);
    double share = watch.options->slowdown;
    for (const struct step_record *step = records; watched && step < records + count; step++) {
        watched->last_step_ns = step->duration_ns;
        watched->last_end_unix_ns = step->end_unix_ns;
        enum drift_news news = drift_add(&watched->drift, step, share, &action.slowdown);
        if (news == DRIFT_NONE || share == 0)
            continue;
        action.kind = news == DRIFT_SLOWER ? ACTION_SLOWDOWN : ACTION_HEALTHY;
        action.rank = rank->rank;
        action.step_ns = watched->drift.step_ns;
        act_once(watched, &action);
    }
}

static void end_rank(struct step_consumer *self, const struct monitored_rank *rank)
{
    (void)self;
    struct watched *watched = find(rank);
    if (watched)
        *watched = watch.ranks.items[--watch.ranks.count];
}

static void look_for_late_rank(void)
{
    struct rank_drift *ranks = calloc(watch.ranks.count, sizeof *ranks);
    size_t count = 0;
    int64_t now_ns = clock_ns(CLOCK_REALTIME);
    ARRAY_EACH (watched, &watch.ranks)
        if (ranks &&
            now_ns - watched->last_end_unix_ns < SECOND + BLOCK_STEPS * watched->last_step_ns)
            ranks[count++] = (struct rank_drift){watched->rank->rank, &watched->drift};
    if (count > 0 && ranks->drift->blocks != watch.compared_blocks) {
        watch.compared_blocks = ranks->drift->blocks;
        int64_t late_ns =
            lateness_watch_add(&watch.lateness, ranks, count, watch.options->lateness);
        if (late_ns > 0)
            actions_add(&(struct action){ACTION_LATE_RANK, ranks->drift->step_ns,
                                         .rank = watch.lateness.rank, .late_ns = late_ns});
    }
    free(ranks);
}

static void tick(struct step_consumer *self)
{
    (void)self;
    int64_t every_ns = watch.options->capture_every_ns;
    if (watch.ranks.count == 0)
        return;
    if (watch.options->lateness > 0)
        look_for_late_rank();
    if (watch.next_capture_ns == 0) /* it counts from the first step */
        watch.next_capture_ns = monotonic_ns() + every_ns;
    if (every_ns == 0 || monotonic_ns() < watch.next_capture_ns || actions_include(ACTION_PERIODIC))
        return;
    watch.next_capture_ns = monotonic_ns() + every_ns;
    actions_add(&(struct action){ACTION_PERIODIC, .step_ns = watch.ranks.items[0].last_step_ns});
}

struct step_consumer *watch_as_consumer(const struct monitor_options *options)
{
    static struct step_consumer consumer = {
        .add_steps = add_steps, .end_rank = end_rank, .tick = tick};
    watch.options = options;
    return &consumer;
}
