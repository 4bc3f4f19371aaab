/* A history as JSON: for programs, and inside its page. */
#pragma once

#include "history/history.h"

/* One object, without a line break. */
void history_add_json(struct buffer *out, const struct history *history);
/* The whole HTML page. */
void history_add_page(struct buffer *out, const struct history *history);
