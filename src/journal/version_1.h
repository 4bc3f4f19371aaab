/* Version 1 of the journal. It is still read, and written for a requester that reads no other. */
#pragma once

#include "base/buffer.h"
#include "record/record.h"

/* It had no escape, and wrote three of today's kinds as instants of these activities. */
enum { V1_ACTIVITY_METADATA = 59, V1_ACTIVITY_DEVICE = 61, V1_ACTIVITY_LAUNCH = 62 };
enum { V1_STEP = 5, V1_TIMED, V1_WORK };

/* A copy of the record in `scratch`, with the kind and the fields of version 1. NULL if that has no
 * such kind, or without memory. */
const struct slot *version_1_record(struct buffer *scratch, const struct slot *head);
