/* Applies every rule to a job. docs/findings.md lists them. */
#pragma once

#include "findings/finding.h"

/* Fills `findings`, the gravest first, once the ranks have been compared. 0 or -ENOMEM. */
int findings_draw(struct job *job);
