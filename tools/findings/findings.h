/* The few things about a job that are worth saying in words. docs/summary.md lists the rules. */
#pragma once

#include "analysis/job.h"

/* Fills `findings`, once the ranks have been compared. 0 or -ENOMEM. */
int findings_draw(struct job *job);
/* Such as "slow_rank". */
const char *finding_kind_name(enum finding_kind kind);
