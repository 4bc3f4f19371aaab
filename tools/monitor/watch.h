/* Turns the ranks' steps and the time into captures. */
#pragma once

#include "monitor/options.h"

/* The options must stay where they are. */
struct step_consumer *watch_as_consumer(const struct monitor_options *options);
