/* The side of the process that captures: its drain has the workers below it record too, and takes
 * in their journals. */
#pragma once

#include "capture/kind.h"

#define CHILDREN_SOURCE "children"

extern const struct drain_hooks children_hooks;

/* Whether any process follows this one's captures. */
bool children_exist(void);

/* Whether a worker that can have events has run at any time since then. */
bool children_may_have_recorded(int64_t since_ns);
