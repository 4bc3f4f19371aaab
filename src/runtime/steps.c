#include "runtime/steps.h"

enum { STEPS_FOR_EACH_JUMP = 4 };

static void time_step(struct step_counter *steps, int64_t took_ns)
{
    int64_t before_ns = steps->history[(steps->timed - 1) % STEP_HISTORY].duration_ns;
    steps->history[steps->timed++ % STEP_HISTORY] =
        (struct timed_step){steps->index, steps->number, took_ns, steps->excused_ns};
    /* The pace decides how far ahead a start is set. Two short steps are a faster pace, which it
     * follows at once. One alone is a rank that catches up, and would put the start minutes away.
     */
    int64_t longer_ns = MAX(took_ns, before_ns);
    steps->recent_ns = steps->recent_ns == 0 || longer_ns < steps->recent_ns / 2
                           ? longer_ns
                           : (3 * steps->recent_ns + took_ns) / 4;
}

static void note_increase(struct step_counter *steps, int64_t increase)
{
    steps->jumps += increase != 1;
    steps->has_gone_back |= increase < 0;
    if (increase <= 0)
        return;
    steps->stride = MIN(increase, steps->last_increase);
    steps->last_increase = increase;
}

void steps_advance(struct step_counter *steps, int64_t number, int64_t now_ns)
{
    number = number >= 0 ? number : steps->number + 1;
    if (steps->began_ns != 0) { /* the first step may have any number */
        time_step(steps, MAX(now_ns - steps->began_ns, 1));
        note_increase(steps, number - steps->number);
    }
    steps->began_ns = now_ns;
    steps->number = number;
    steps->index++;
}

struct step_position steps_position(const struct step_counter *steps)
{
    bool jumps_seldom = steps->jumps <= MAX(steps->timed / STEPS_FOR_EACH_JUMP, 1);
    return (struct step_position){steps->index, steps->number,
                                  jumps_seldom && !steps->has_gone_back};
}

size_t steps_read_history(const struct step_counter *steps, uint64_t *cursor,
                          struct timed_step ended[STEP_HISTORY])
{
    size_t count = (size_t)MIN(steps->timed - *cursor, STEP_HISTORY);
    for (size_t at = 0; at < count; at++)
        ended[at] = steps->history[(steps->timed - count + at) % STEP_HISTORY];
    *cursor = steps->timed;
    return count;
}
