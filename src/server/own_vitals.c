#include "server/own_vitals.h"

#include <stdlib.h>

#include "capture/window.h"
#include "runtime/step_rusage.h"

struct vitals own_vitals(void)
{
    struct step_status status = window_step_status();
    struct vitals vitals = {.resident_bytes = step_rusage_read_resident_bytes()};
    if (status.began_ns != 0)
        vitals.in_step_ns = MAX(status.moment.now_ns - status.began_ns, 1);
    /* Until it has timed a step of its own, a forked child has only its parent's history. */
    struct timed_step *steps =
        status.moment.step_ns > 0 ? malloc(STEP_HISTORY * sizeof *steps) : NULL;
    if (steps)
        vitals.recent = recent_steps_of(steps, window_read_history(&(uint64_t){0}, steps));
    free(steps);
    return vitals;
}
