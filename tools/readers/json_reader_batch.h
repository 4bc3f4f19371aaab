/* The events of one piece of text, parsed ahead by a thread that has not seen the text before it.
 *
 * That thread can only guess where events begin, so it notes where each one lies. The pass takes a
 * run of them only when its own parser stands exactly at the run's first byte, and parses the rest
 * itself. So a wrong guess costs only time, and every error and warning is the pass's own. */
#pragma once

#include "readers/json_reader_entry.h"

struct json_batch {
    char *records; /* the caller's, aligned as by malloc */
    size_t capacity;
    size_t length;
    size_t claimed;
    /* Offsets in the records: of the run being taken, of its next event, and of the next run. */
    size_t run;
    size_t next;
    size_t taken;
};

/* `entry` is scratch, set up as the pass's own. Events that do not fit are left out. */
void json_batch_fill(struct json_batch *batch, struct text piece, struct json_entry *entry);
/* Whether a run begins where the parser stands, which is at an item of the array of events. */
bool json_batch_seek(struct json_batch *batch, struct text piece, const struct json *json);
/* Does what json_entry_read would for the run's next event that is not skipped, and moves the
 * parser past it. False at the run's end, with the parser after its last event. */
bool json_batch_take(struct json_batch *batch, struct text piece, struct json *json,
                     struct json_entry *entry);
