/* Views as tables for people. */
#pragma once

#include "analysis/views.h"

/* At most `top` rows of a finished table, which adds up so many steps; 0 for whole traces. */
void view_add_table(struct buffer *out, const struct view_table *table, enum view view,
                    size_t steps, size_t top);
/* What a row is called in JSON and CSV. */
void view_add_row_name(struct buffer *out, const struct view_row *row, enum view view);

/* All are safe for a terminal, and cut what is long. */
void table_add_name(struct buffer *out, struct text name);
/* "dot.3 (jit_train_step)". `module` may be NULL. */
void table_add_operation(struct buffer *out, struct text name, const struct text *module);
/* "train.py:41 in on_step_end" */
void table_add_line(struct buffer *out, const struct frame *frame);
