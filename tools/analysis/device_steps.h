/* A step lasts until the device has finished the work that it launched. */
#pragma once

#include "analysis/device_work.h"
#include "analysis/steps.h"

/* Moves the edges of steps that are in the order of time. 0 or -ENOMEM. */
int device_steps_time(step_list *steps, const struct device_work *work);
/* Sets each step's `gpu_compute_ns`. 0 or -ENOMEM. */
int device_steps_measure(step_list *steps, const struct device_work *work);
