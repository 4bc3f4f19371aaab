/* Keeps one copy of each text, so that equal texts have equal addresses. A zeroed table is empty.
 */
#pragma once

#include "base/buffer.h"
#include "base/map.h"

struct string_table {
    ARRAY(struct text *) texts;
    struct map positions; /* from a hash to a position plus one */
};

/* The copy, which lasts as long as the table; or NULL without memory. */
const struct text *string_table_intern(struct string_table *labels, struct text text);
void string_table_free(struct string_table *labels);
