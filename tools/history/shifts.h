/* Finds where one rank's step time changed for good, and which part of the step did. */
#pragma once

#include "history/row.h"

/* They can overlap. The last is what the others do not explain. */
enum shift_part {
    SHIFT_DATA,
    SHIFT_GC,
    SHIFT_CPU_WAIT,
    SHIFT_COLLECTIVE,
    SHIFT_CPU,
    SHIFT_OTHER,
    SHIFT_PARTS
};

extern const enum row_field shift_fields[SHIFT_OTHER];

/* The usual step between two shifts. */
struct step_level {
    int64_t step_ns;
    int64_t parts_ns[SHIFT_OTHER];
    int64_t resident_bytes;
};

struct shift {
    int64_t rank;
    int64_t step, unix_ns; /* the first step at the new level, and its start */
    int64_t within_steps;  /* 0 unless the steps there have been thinned */
    int64_t tolerance_ns;  /* within which another rank's shift is the same one */
    bool is_at_restart;
    struct step_level before, after;
    enum shift_part part;
};

enum { MAX_SHIFTS = 24 };

/* Oldest first, without their rank. Gives their number, or -ENOMEM. */
int shifts_find(const struct history_rows *rows, struct shift shifts[MAX_SHIFTS]);

static inline bool shift_is_slower(const struct shift *shift)
{
    return shift->after.step_ns > shift->before.step_ns;
}
