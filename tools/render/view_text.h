/* Views as tables for people. */
#pragma once

#include "analysis/views.h"
#include "render/table_names.h"

/* At most `top` rows of a finished table, which adds up so many steps; 0 for whole traces. */
void view_add_table(struct buffer *out, const struct view_table *table, enum view view,
                    size_t steps, size_t top);
