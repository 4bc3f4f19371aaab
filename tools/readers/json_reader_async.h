/* Moves async events to rows on which their spans do not overlap, so that they pair as B and E do.
 */
#pragma once

#include "readers/json_reader_entry.h"

struct async_row {
    int64_t pid;
    int64_t free_from_ns;
    size_t open; /* begins */
};

/* Zeroed, it has none open. */
struct json_async {
    ARRAY(struct async_row) rows;
    struct map positions; /* from what an end shares with its begin to a row's position plus one */
    size_t next;          /* where the search for a free row goes on */
};

/* Both set the event's pid and tid. 0 or -ENOMEM. */
int json_async_begin(struct json_async *async, struct json_entry *entry);
/* False if it has no begin. */
bool json_async_end(struct json_async *async, struct json_entry *entry);
void json_async_free(struct json_async *async);
