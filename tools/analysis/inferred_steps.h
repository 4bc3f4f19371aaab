/* Steps for a trace that marks none, from the calls of its optimizers. */
#pragma once

#include "analysis/device_work.h"
#include "analysis/steps.h"

/* Adds them. The spans must be nested. 0 or -ENOMEM. */
int steps_infer(step_list *steps, const struct span_list *spans, const struct labels *labels);
