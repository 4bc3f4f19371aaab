#include "flight/triggers.h"

#include "base/arithmetic.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { IGNORED_STEPS = 5, MIN_SAMPLES = 5, NEIGHBOURS = 2 };
/* Less than this is the scheduler's noise, however short the steps are. */
#define MIN_EXCESS_NS (20 * MILLISECOND)
/* Ranks that report within this time report the same thing. */
#define ECHO_NS (5 * SECOND)

static int64_t sample_count(const struct triggers *triggers)
{
    return MAX(MIN(triggers->steps_seen - IGNORED_STEPS, MEDIAN_OF), 0);
}

static int64_t median_ns(const struct triggers *triggers)
{
    int64_t sorted[MEDIAN_OF];
    size_t count = (size_t)sample_count(triggers);
    memcpy(sorted, triggers->durations, sizeof sorted);
    qsort(sorted, count, sizeof *sorted, smallest_first);
    return sorted[count / 2];
}

static bool is_slow(const struct triggers *triggers, int64_t duration_ns)
{
    const struct sidetrace_flight *options = &triggers->options;
    if (options->slow_step_ns != 0 && duration_ns >= options->slow_step_ns)
        return true;
    if (options->slow_step_factor == 0 || duration_ns < MIN_EXCESS_NS ||
        sample_count(triggers) < MIN_SAMPLES)
        return false;
    int64_t usual_ns = median_ns(triggers);
    return (double)duration_ns >= options->slow_step_factor * (double)usual_ns &&
           duration_ns - usual_ns >= MIN_EXCESS_NS;
}

static bool has_saved_within(const struct triggers *triggers, enum trigger_kind kind,
                             int64_t time_ns, int64_t now_ns)
{
    return triggers->saved_ns[kind] != 0 && now_ns - triggers->saved_ns[kind] < time_ns;
}

static void await_neighbours(struct triggers *triggers, const struct trigger *trigger,
                             int64_t now_ns)
{
    triggers->waiting = *trigger;
    triggers->saved_ns[TRIGGER_SLOW_STEP] = now_ns;
    triggers->saved_until_step = trigger->reason.until_step;
    triggers->waits_until_ns = now_ns + SECOND + median_ns(triggers) * 2 * NEIGHBOURS;
}

static void note_slow_step(struct triggers *triggers, struct timed_step step, int64_t now_ns)
{
    struct trigger trigger = {{"slow_step", .until_step = step.index + NEIGHBOURS + 1,
                               .slow_step = step.index + 1, .is_by_index = true,
                               .named_step = step.number + 1},
                              .last_steps = 2 * NEIGHBOURS + 1};
    int length = snprintf(trigger.reason.message, sizeof trigger.reason.message,
                          "Step %" PRId64 " took %.1f ms", step.number,
                          (double)step.duration_ns / MILLISECOND);
    snprintf(trigger.reason.message + length, sizeof trigger.reason.message - (size_t)length,
             sample_count(triggers) > 0 ? ", where the median is %.1f ms." : ".",
             (double)median_ns(triggers) / MILLISECOND);
    await_neighbours(triggers, &trigger, now_ns);
}

void triggers_add_step(struct triggers *triggers, struct timed_step step, int64_t now_ns)
{
    step.duration_ns -= step.excused_ns;
    if (triggers->steps_seen >= IGNORED_STEPS) {
        bool is_saved = step.index < triggers->saved_until_step &&
                        step.index >= triggers->saved_until_step - (2 * NEIGHBOURS + 1);
        if (!is_saved && triggers->waits_until_ns == 0 &&
            !has_saved_within(triggers, TRIGGER_SLOW_STEP, triggers->options.cooldown_ns, now_ns) &&
            is_slow(triggers, step.duration_ns))
            note_slow_step(triggers, step, now_ns);
        triggers->durations[(triggers->steps_seen - IGNORED_STEPS) % MEDIAN_OF] = step.duration_ns;
    }
    triggers->steps_seen++;
}

static int64_t quiet_since_ns(const struct triggers *triggers, const struct step_status *steps)
{
    return MAX(steps->began_ns, triggers->began_ns);
}

static bool has_saved_this_hang(const struct triggers *triggers, const struct step_status *steps)
{
    return steps->moment.has_stepped && quiet_since_ns(triggers, steps) == triggers->hang_since_ns;
}

static void note_hang(struct triggers *triggers, const struct step_status *steps, int64_t fired_ns)
{
    triggers->saved_ns[TRIGGER_HANG] = fired_ns;
    if (quiet_since_ns(triggers, steps) <= fired_ns) /* a later step's hang would be a new one */
        triggers->hang_since_ns = quiet_since_ns(triggers, steps);
}

static bool hear_hang(struct triggers *triggers, const struct step_status *steps, int64_t fired_ns)
{
    /* A rank that steps on can only go by the time. Two hangs are at least the limit apart. */
    int64_t limit_ns = triggers->options.hang_ns;
    int64_t echo_ns = limit_ns != 0 ? MIN(limit_ns / 2, ECHO_NS) : ECHO_NS;
    if (has_saved_this_hang(triggers, steps) ||
        has_saved_within(triggers, TRIGGER_HANG, echo_ns, fired_ns))
        return false;
    note_hang(triggers, steps, fired_ns);
    return true;
}

bool triggers_hear(struct triggers *triggers, const struct trigger *trigger,
                   const struct step_status *steps)
{
    int64_t now_ns = steps->moment.now_ns;
    if (trigger->reason.slow_step != 0) {
        if (triggers->waits_until_ns == 0 && trigger->reason.slow_step > triggers->saved_until_step)
            await_neighbours(triggers, trigger, now_ns);
        return false;
    }
    if (strcmp(trigger->reason.trigger, "hang") == 0)
        return hear_hang(triggers, steps, now_ns - trigger->age_ns);
    if (has_saved_within(triggers, TRIGGER_OTHER, ECHO_NS, now_ns))
        return false;
    triggers->saved_ns[TRIGGER_OTHER] = now_ns;
    return true;
}

void triggers_note_snapshot(struct triggers *triggers, int64_t now_ns)
{
    triggers->saved_ns[TRIGGER_OTHER] = now_ns;
}

/* Start-up may take any time, so watching begins at the first step boundary. */
static bool has_new_hang(const struct triggers *triggers, const struct step_status *steps)
{
    return triggers->options.hang_ns != 0 && steps->moment.has_stepped &&
           !has_saved_this_hang(triggers, steps) &&
           steps->moment.now_ns - quiet_since_ns(triggers, steps) >= triggers->options.hang_ns;
}

bool triggers_next(struct triggers *triggers, const struct step_status *steps, bool is_end,
                   struct trigger *trigger)
{
    int64_t now_ns = steps->moment.now_ns;
    if (triggers->waits_until_ns != 0 &&
        (is_end || now_ns >= triggers->waits_until_ns ||
         steps->moment.index >= triggers->waiting.reason.until_step)) {
        triggers->waits_until_ns = 0;
        *trigger = triggers->waiting;
        return true;
    }
    if (is_end || !has_new_hang(triggers, steps))
        return false;
    note_hang(triggers, steps, now_ns);
    *trigger = (struct trigger){.reason.trigger = "hang"};
    snprintf(trigger->reason.message, sizeof trigger->reason.message,
             "Step %" PRId64 " has not ended for %.1f s.", steps->moment.step,
             (double)(now_ns - triggers->hang_since_ns) / SECOND);
    return true;
}
