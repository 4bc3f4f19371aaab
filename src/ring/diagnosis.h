/* Says in words what an excerpt shows. */
#pragma once

#include "ring/excerpt.h"

/* Where a thread is at this moment. */
struct thread_place {
    int64_t tid;
    char name[32];
    char inside[256]; /* its open spans, outermost first; or empty */
    char after[64];   /* the span that it ended last; or empty */
    bool is_stale;    /* recording was interrupted since, so it may have moved on */
    int64_t for_ns;   /* in the innermost span, or since its last record */
};

enum { MAX_PLACES = 12 };

struct thread_places {
    size_t count;
    struct thread_place items[MAX_PLACES]; /* those inside a span first */
};

/* From an excerpt of no length, at the present. */
void explain_places(const struct excerpt *excerpt, struct thread_places *places);
/* "inside a > b for 3.000 s, last ended c". */
void place_add_text(struct buffer *out, const struct thread_place *place);
/* Appends which spans, gaps and line took longer in the step with that index than in the excerpt's
 * other steps. */
void explain_slow_step(const struct excerpt *excerpt, int64_t step, struct buffer *out);
