/* Decides when the flight recorder saves because of memory. */
#pragma once

#include "protocol/protocol.h"

/* A zeroed one has seen nothing. */
struct memory_trigger {
    int64_t failed_ns; /* of the last failure that has been dealt with */
    int64_t saved_failure_ns;
    int64_t saved_level_ns;
    bool is_above; /* since the last snapshot of the level */
};

/* It reads files. False if nothing is to be saved. */
bool memory_trigger_next(struct memory_trigger *state, const struct sidetrace_flight *options,
                         struct trigger *trigger);
