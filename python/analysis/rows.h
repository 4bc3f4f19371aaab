/* Results as lines of JSON arrays, in the order in which _events.py reads them. */
#pragma once

#include "analysis/summary.h"
#include "call_arguments.h"

void rows_add_totals(struct buffer *out, const struct summary *summary);
/* Hidden calls too, since frames are among them. Calls refer to each other by line. */
void rows_add_calls(struct buffer *out, const struct call_arguments *arguments);
