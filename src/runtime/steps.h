/* Counts steps. Pure.
 *
 * The index is sidetrace's own count of boundaries. The program's numbers are only labels, which
 * may jump, repeat or restart. */
#pragma once

#include "base/util.h"

struct step_position {
    int64_t index;
    int64_t number;
    /* The numbers have counted up by one, but for a few jumps or repeats, as over a bad batch. They
     * then tell which steps of two ranks belong together. */
    bool is_consecutive;
};

/* What to add to a rank's index to compare it with other ranks'. `by_number` says that the numbers
 * of all of them are consecutive. */
static inline int64_t step_offset(struct step_position position, bool by_number)
{
    return by_number ? position.number - position.index : 0;
}

struct timed_step {
    int64_t index;
    int64_t number;
    int64_t duration_ns;
    int64_t excused_ns; /* see STEP_EXCUSED */
};

enum { STEP_HISTORY = 1024 };

/* A zeroed one is in step 0. */
struct step_counter {
    int64_t index;
    int64_t number;
    int64_t last_increase; /* of the number */
    int64_t stride;        /* the lesser of the last two increases; 0 if it is not known */
    uint64_t jumps;        /* repeats too */
    bool has_gone_back;
    int64_t began_ns;   /* 0 until the process steps */
    int64_t recent_ns;  /* how long steps have taken lately; 0 if it is not known */
    int64_t excused_ns; /* of the step that is about to end */
    uint64_t timed;
    struct timed_step history[STEP_HISTORY];
};

/* Ends the present step. The next has that number or, if it is negative, the following one. */
void steps_advance(struct step_counter *steps, int64_t number, int64_t now_ns);
struct step_position steps_position(const struct step_counter *steps);
/* The steps that have ended since the last call with this cursor, as far as they are kept. */
size_t steps_read_history(const struct step_counter *steps, uint64_t *cursor,
                          struct timed_step ended[STEP_HISTORY]);
