/* Says in words where time of one cause goes, and what to do about it. */
#pragma once

#include "findings/finding.h"

/* Ends a sentence such as "70 ms of each step (74%) is", adds a remedy, and sets the finding's
 * place and cause. The selection has a cause or overheads. `frame` is the line to blame, or NULL to
 * have it found. */
void finding_explain(struct finding *finding, struct selection selection,
                     const struct frame *frame);
