/* Puts a page's title, style, sections, data and scripts into web/page.html. */
#pragma once

#include "base/buffer.h"

/* Replaces what `out` holds. `data` is JSON. */
void page_fill_template(struct buffer *out, struct text title, struct text sections,
                        const struct buffer *data, const struct text *scripts, size_t script_count);
