/* Where every request of the present or the past comes in. It chooses the kind of capture. */
#pragma once

#include "capture/capture.h"
#include "protocol/protocol.h"

/* As capture_submit, but for `options.kind`. `reason` may name the last step of a look back, or be
 * NULL. */
int dispatch_request(const struct sidetrace_request *request, struct capture_options options,
                     const struct snapshot_reason *reason, sidetrace_capture **handle,
                     struct error *error);
