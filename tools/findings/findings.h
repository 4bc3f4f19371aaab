/* Applies every rule to a job. docs/findings.md lists them. */
#pragma once

#include "findings/finding.h"

/* Fills `findings`, the gravest first, once the ranks have been compared. 0 or -ENOMEM. */
int findings_draw(struct job *job);
/* By the limits of the finding slow_step. */
bool step_counts_as_slow(int64_t duration_ns, int64_t median_ns);
