/* `sidetrace run --metrics`. */
#pragma once

#include "cli/arguments.h"
#include "monitor/options.h"

/* Listens at once. If it cannot, the process ends, and the job has not started. */
bool take_metrics_option(struct arguments *arguments, struct monitor_options *options);
