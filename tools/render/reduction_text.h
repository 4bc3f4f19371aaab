/* What the ranks' summaries say, as text and as JSON. */
#pragma once

#include "analysis/reduction.h"

/* The ranks that stand out and why, and the spread of the rest. */
void reduction_add_text(struct buffer *out, const struct reduction *reduction);
/* Adds `stands_out` and `summary` to an open object. */
void reduction_emit_rank(struct json_emitter *json, const struct reduction *reduction,
                         const struct reduced_rank *rank);
