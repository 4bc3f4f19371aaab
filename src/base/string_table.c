#include "base/string_table.h"

#include <stdlib.h>

const struct text *string_table_intern(struct string_table *labels, struct text text)
{
    static const struct text empty = {"", 0};
    if (text.length == 0)
        return &empty;
    uint64_t key = hash_text(text);
    for (uint64_t position; (position = map_get(&labels->positions, key)) != 0; key++) {
        const struct text *known = labels->texts.items[position - 1];
        if (known->length == text.length && memcmp(known->bytes, text.bytes, text.length) == 0)
            return known;
    }
    struct text *copy = malloc(sizeof *copy + text.length);
    struct text **place = copy ? ARRAY_PUSH(&labels->texts) : NULL;
    if (!place) {
        free(copy);
        return NULL;
    }
    *copy = (struct text){memcpy(copy + 1, text.bytes, text.length), text.length};
    *place = copy;
    return map_put(&labels->positions, key, labels->texts.count) ? copy : NULL;
}

void string_table_free(struct string_table *labels)
{
    for (size_t at = 0; at < labels->texts.count; at++)
        free(labels->texts.items[at]);
    free((void *)labels->texts.items);
    map_free(&labels->positions);
}
