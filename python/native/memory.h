/* Turns the watching of PyTorch's allocators on and off. */
#pragma once

#include <stdbool.h>

/* For the source. It does nothing without the add-on. The flight recorder may keep it on in any
 * case. NULL, or a sentence on the allocations that will be missing. */
const char *memory_watch(bool wants_events);
bool memory_is_watched(void);
