/* The flight recorder: turning it on and off, and the thread that tends it and watches the steps.
 */
#pragma once

#include "protocol/protocol.h"

/* Reads the options that `sidetrace run` has set, while the library loads. */
void flight_read_environment(void);
/* Turns it on with those options, if there are any and the program has not chosen its own. It is
 * off again if the process turns out to be no rank. */
void flight_start_for_rank(void);
/* Another rank's. */
void flight_hear(const struct trigger *trigger);
