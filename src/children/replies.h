/* The worker's side of inquiry.h. Only its follower thread calls these. */
#pragma once

#include "children/membership.h"

/* Answers the open questions of the processes above it. `answered` has the serial of each that it
 * has dealt with. */
void replies_give(const struct membership *self, uint64_t answered[PAGE_INQUIRIES]);
/* Keeps a history of samples while a living process above it wants one. Returns whether one does.
 */
bool replies_keep_samples(const struct membership *self);
