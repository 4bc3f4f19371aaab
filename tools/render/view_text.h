/* Views as tables for people. */
#pragma once

#include "analysis/views.h"

/* At most `top` rows of a finished table, which adds up so many steps; 0 for whole traces. */
void view_add_table(struct buffer *out, const struct view_table *table, enum view view,
                    size_t steps, size_t top);

/* All are safe for a terminal, and cut what is long. */
void table_add_name(struct buffer *out, struct text name);
/* Shortened if it is a C++ function. */
void table_add_kernel(struct buffer *out, struct text name);
/* "dot.3 (jit_train_step)". `module` may be NULL. */
void table_add_operation(struct buffer *out, struct text name, const struct text *module);
/* "train.py:41 in on_step_end" */
void table_add_line(struct buffer *out, const struct frame *frame);
