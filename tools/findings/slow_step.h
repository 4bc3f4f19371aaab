/* What the finding slow_step takes for slow. */
#pragma once

#include "base/util.h"

bool step_counts_as_slow(int64_t duration_ns, int64_t median_ns);
