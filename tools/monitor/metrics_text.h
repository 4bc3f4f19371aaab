/* The metrics in Prometheus's text format. Their names are public. */
#pragma once

#include "base/buffer.h"
#include "monitor/metrics_table.h"

void metrics_add_text(struct buffer *out, const struct metrics_table *table);
