/* The spans that a thread is inside, after its records up to some point. It holds no pointers, so
 * that another process can read it. A zeroed one stands before the thread's first record. */
#pragma once

#include "record/record.h"

enum { MAX_OPEN_SPANS = 128 };

struct open_entry {
    uint64_t index;
    uint64_t ticks;
    sidetrace_name name;
    uint8_t activity;
    bool is_end; /* another thread's end of a span whose begin is still ahead */
};

struct open_spans {
    uint32_t serial;
    uint32_t count;
    uint64_t begun;
    uint64_t doubted; /* a span below this number may have had an end that found no room */
    uint64_t ticks;   /* of the last record */
    sidetrace_name last_ended;
    struct open_entry entries[MAX_OPEN_SPANS]; /* outermost first */
};

/* Those of the thread with that serial, or NULL. */
typedef struct open_spans *open_spans_finder(void *context, uint32_t serial);

void open_spans_pass(struct open_spans *spans, const struct slot *head, open_spans_finder *find,
                     void *context);
/* NULL if it is inside none. */
const struct open_entry *open_spans_innermost(const struct open_spans *spans);
