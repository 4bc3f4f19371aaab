/* The consumer behind `sidetrace run --metrics`. */
#pragma once

#include "monitor/options.h"
#include "protocol/address.h"

/* In `run`, before the monitor starts: listens, and adds the consumer to the options. Sets the
 * port if it was 0. */
int metrics_open(struct monitor_options *options, struct address *address, struct error *error);
