/* A history in words. */
#pragma once

#include "history/history.h"

/* For a terminal, with the `top` largest changes. */
void history_add_text(struct buffer *out, const struct history *history, size_t top);
/* What changed, when, and on which ranks. */
void change_add_message(struct buffer *out, const struct history *history,
                        const struct history_change *change);
/* What to do about it. It may have paths, as they are. */
void change_add_advice(struct buffer *out, const struct history_change *change);
