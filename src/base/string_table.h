/* Keeps one copy of each text, so that equal texts have equal addresses. A zeroed table is empty.
 */
#pragma once

#include "base/buffer.h"
#include "base/map.h"

struct labels {
    ARRAY(struct text *) texts;
    struct map positions; /* from a hash to a position plus one */
};

/* The copy, which lasts as long as the table; or NULL without memory. */
const struct text *label_of(struct labels *labels, struct text text);
void labels_free(struct labels *labels);
