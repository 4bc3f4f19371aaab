/* Turns requests for the past, and the flight recorder's triggers, into captures. */
#pragma once

#include "capture/capture.h"
#include "protocol/protocol.h"

/* As capture_submit, but for `options.kind`. `reason` may be NULL. */
int snapshot_submit(const struct sidetrace_request *request, struct capture_options options,
                    const struct snapshot_reason *reason, sidetrace_capture **handle,
                    struct error *error);
/* Within the limits of `options`, and tells the other ranks. Calls must not overlap. `handle` may
 * be NULL. */
int snapshot_save(const struct trigger *trigger, const struct sidetrace_flight *options,
                  sidetrace_capture **handle);
/* Makes its steps this process's indices, if they are the program's numbers. */
void snapshot_reason_use_indices(struct snapshot_reason *reason);
