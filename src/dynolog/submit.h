#pragma once

#include "base/util.h"

/* Starts the capture that the daemon's configuration text asks for, writing below `allowed`. The
 * protocol has no answer, so whatever goes wrong is logged. */
void dynolog_submit(struct text text, const char *allowed);
