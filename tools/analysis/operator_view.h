/* Host time, device time and arithmetic by operator, over the whole trace. */
#pragma once

#include "analysis/span_costs.h"
#include "analysis/view_table.h"

#define UNLAUNCHED_NAME "(no launch in the trace)"

/* 0 or -ENOMEM. */
int operator_view_fill(struct view_table *view, const struct linked_spans *linked,
                       const struct span_cost *costs, const struct device_peak *peak);
/* Adds the arithmetic of a span that has its own to a row. */
void row_add_demand(struct view_row *row, const struct linked_spans *linked,
                    const struct span_cost *costs, uint32_t span, const struct device_peak *peak);
