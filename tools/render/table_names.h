/* Names and places from a trace, as a terminal's tables show them. */
#pragma once

#include "analysis/frame_tree.h"
#include "base/buffer.h"

/* All are safe for a terminal, and cut what is long. */
void table_add_name(struct buffer *out, struct text name);
/* Shortened if it is a C++ function. */
void table_add_kernel(struct buffer *out, struct text name);
/* "dot.3 (jit_train_step)". `module` may be NULL. */
void table_add_operation(struct buffer *out, struct text name, const struct text *module);
/* "train.py:41 in on_step_end" */
void table_add_line(struct buffer *out, const struct frame *frame);
/* The same without the function. */
void table_add_place(struct buffer *out, const struct frame *frame);
/* ", calling json.dumps"; nothing for NULL. */
void table_add_callee(struct buffer *out, const struct frame *callee);
