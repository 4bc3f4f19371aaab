/* The workers' part of a snapshot: their samples, as child journals. */
#pragma once

#include "capture/kind.h"
#include "ring/range.h"

/* The report names a worker whose samples could not be had. */
void snapshot_add_workers(struct drain *drain, const struct range *range);
