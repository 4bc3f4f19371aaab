/* How many samples stand behind a line's time. A sampler that lacks a CPU is late, and its one
 * sample then covers all that the thread did meanwhile. */
#pragma once

#include "analysis/model.h"

/* Whether the thread has enough samples on that line to name it: in that step, or with NULL in all
 * whole steps. Python calls are exact, so they are always enough. */
bool samples_support_line(const struct model *model, const struct thread *thread, uint64_t line_key,
                          const struct step_time *step);
/* Whether the training thread has samples, but too few to say where its time goes. */
bool samples_are_scarce(const struct model *model);
