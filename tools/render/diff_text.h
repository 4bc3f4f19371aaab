/* A diff, for people and for programs. Each shows at most `top` changes. */
#pragma once

#include "analysis/diff.h"

void diff_add_table(struct buffer *out, const struct diff *diff, size_t top);
void diff_add_json(struct buffer *out, const struct diff *diff, size_t top);
