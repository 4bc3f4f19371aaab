/* Decides when the flight recorder saves by itself: a pure function of the steps and the time. Its
 * triggers name steps by index. */
#pragma once

#include "capture/window.h"
#include "protocol/protocol.h"

enum { MEDIAN_OF = 101 };

enum trigger_kind { TRIGGER_SLOW_STEP, TRIGGER_HANG, TRIGGER_OTHER, TRIGGER_KINDS };

/* Set the first two members and zero the rest. */
struct triggers {
    struct sidetrace_flight options;
    int64_t began_ns;

    int64_t steps_seen;
    int64_t durations[MEDIAN_OF];
    int64_t saved_ns[TRIGGER_KINDS];
    int64_t hang_since_ns; /* of the hang that was saved */
    int64_t saved_until_step;
    struct trigger waiting; /* for the steps after a slow one */
    int64_t waits_until_ns;
};

void triggers_add_step(struct triggers *triggers, struct timed_step step, int64_t now_ns);
/* Another rank's trigger. True if it is to be saved now; else it is an echo, or triggers_next gives
 * it. */
bool triggers_hear(struct triggers *triggers, const struct trigger *trigger,
                   const struct step_status *steps);
/* Notes a snapshot that the program asked for. */
void triggers_note_snapshot(struct triggers *triggers, int64_t now_ns);
/* False if nothing is to be saved yet. At the end of the process nothing waits. */
bool triggers_next(struct triggers *triggers, const struct step_status *steps, bool is_end,
                   struct trigger *trigger);
