/* What each span has had the devices do, and the arithmetic that counts as its own. */
#pragma once

#include "analysis/linked_spans.h"

struct span_cost {
    int64_t device_ns;       /* of the work that it launched itself */
    int64_t total_device_ns; /* and the spans inside it */
    bool has_demand;         /* its label's counts, and no other span's says the same */
};

/* One for each span, or NULL without memory. The caller frees it. */
struct span_cost *span_costs_find(const struct linked_spans *linked);
