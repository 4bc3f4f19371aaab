#include "analysis/slices.h"

/* `positions` goes from a hash of one of the step's slices to its position plus one. */
static int add_slice(slice_list *slices, struct map *positions, struct slice more)
{
    uint64_t key = hash_add((uintptr_t)more.stack, more.overhead << 26 | more.is_in_graph << 25 |
                                                       more.is_python << 24 | more.phase << 16 |
                                                       more.cause << 8 | more.state);
    for (uint64_t position; (position = map_get(positions, key)) != 0; key++) {
        struct slice *known = &slices->items[position - 1];
        if (known->stack == more.stack && known->phase == more.phase &&
            known->cause == more.cause && known->state == more.state &&
            known->overhead == more.overhead && known->is_python == more.is_python &&
            known->is_in_graph == more.is_in_graph) {
            known->time_ns = saturating_add(known->time_ns, more.time_ns);
            return 0;
        }
    }
    struct slice *added = ARRAY_PUSH(slices);
    if (!added || !map_put(positions, key, slices->count))
        return -ENOMEM;
    *added = more;
    return 0;
}

static int cut_step(slice_list *slices, struct moments *moments, const struct step_time *step)
{
    struct map positions = {0};
    int err = 0;
    for (struct interval rest = step_interval(step); err == 0 && rest.start_ns < rest.end_ns;) {
        struct thread_moment moment = moments_at(moments, rest);
        err = add_slice(slices, &positions,
                        (struct slice){step, moment.stack, NULL, moment.phase, moment.cause,
                                       moment.state, moment.overhead, moment.is_python,
                                       moment.is_in_graph,
                                       saturating_subtract(moment.until_ns, rest.start_ns)});
        rest.start_ns = moment.until_ns;
    }
    map_free(&positions);
    return err;
}

int slices_cut(slice_list *slices, struct moments *moments, const struct step_time *steps,
               size_t step_count)
{
    int err = 0;
    for (size_t at = 0; err == 0 && at < step_count; at++)
        err = cut_step(slices, moments, &steps[at]);
    return err;
}
