/* Puts the style, the data and the scripts into a page's HTML. */
#pragma once

#include "base/buffer.h"

/* Replaces what `out` holds. `data` is JSON. */
void page_fill_template(struct buffer *out, struct text html, const struct buffer *data,
                        const struct text *scripts, size_t script_count);
