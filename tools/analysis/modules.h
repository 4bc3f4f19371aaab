/* The nn.Module that any moment of a thread belongs to. A backward node has that of the operator
 * that made it. Modules are named only by Python's calls, which `stacks` records. */
#pragma once

#include "analysis/span_costs.h"
#include "analysis/view_table.h"

/* Labels each backward node of LAYER_MODULES with its module, if it has one. 0 or -ENOMEM. */
int modules_follow_backward(struct linked_spans *linked);
/* Afterwards: the module's name, or an empty text. */
struct text module_at(struct linked_spans *linked, const struct span_row *row, int64_t time_ns);
/* Afterwards, over the whole trace. 0 or -ENOMEM. */
int module_view_fill(struct view_table *view, struct linked_spans *linked,
                     const struct span_cost *costs, const struct device_peak *peak);
