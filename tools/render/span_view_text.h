/* The views of spans as tables for people. */
#pragma once

#include "analysis/views.h"

/* As view_add_table. */
void span_view_add_table(struct buffer *out, const struct view_table *table, enum view view,
                         size_t steps, size_t top);
