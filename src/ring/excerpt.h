/* A private copy of a stretch of the ring, as records that a journal can take: spans that began
 * earlier are begun again as clipped, and ends are renumbered to match. */
#pragma once

#include "base/map.h"
#include "journal/writer.h"
#include "ring/range.h"

struct excerpt_thread {
    struct thread_identity identity;
    struct open_spans start; /* at the range's start, or at the thread's oldest record */
    uint32_t clipped;        /* how many of those entries are begun again */
    uint64_t begun;          /* so far, in the copy */
    uint64_t last_ticks;     /* of its records in the ring */
    enum { BEFORE_RANGE, IN_RANGE, PAST_RANGE } phase;
    bool has_begun;
};

struct excerpt_block {
    size_t thread; /* a position in `threads` */
    size_t first;  /* of the slots */
    size_t count;
};

/* A zeroed one is empty. */
struct excerpt {
    struct range range;
    ARRAY(struct excerpt_thread) threads;
    struct map positions; /* from a serial to a position plus one */
    uint32_t epoch;       /* of the newest record; other epochs' spans will never end */
    int64_t dropped;      /* from up to a second before the range, until now */
    struct buffer slots;
    ARRAY(struct excerpt_block) blocks;
    ARRAY(struct clock_pair) clocks;
};

/* 0 or -ENOMEM. Free it either way. */
int excerpt_take(struct excerpt *excerpt, const struct ring *ring, const struct look *look);
/* These come first in a journal, after its info. */
void excerpt_add_checkpoints(const struct excerpt *excerpt, struct journal_writer *journal);
void excerpt_visit(const struct excerpt *excerpt, pool_visitor *visit, void *context);
void excerpt_free(struct excerpt *excerpt);

static inline const struct slot *excerpt_slots(const struct excerpt *excerpt,
                                               const struct excerpt_block *block)
{
    return (const struct slot *)excerpt->slots.bytes + block->first;
}
