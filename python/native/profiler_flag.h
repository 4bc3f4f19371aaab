/* torch.autograd.profiler._is_profiler_enabled, which is on while torch.profiler or a capture
 * wants. */
#pragma once

#include <stdbool.h>

/* It needs no GIL, so that a job which is stuck can be captured. The main thread sets the flag when
 * it next runs Python. */
void profiler_flag_want(bool is_on);
/* With the GIL, for a job whose main thread only waits. */
void profiler_flag_catch_up(void);
