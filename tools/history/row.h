/* A row of a history: one step of a rank, or several in a row. */
#pragma once

#include "base/arithmetic.h"
#include "base/buffer.h"
#include "model/step_record.h"

/* Files hold these numbers, so a new one goes at the end. */
enum row_field {
    ROW_FIRST_STEP,
    ROW_LAST_STEP,
    ROW_END_UNIX_NS,
    ROW_DURATION_NS,
    ROW_LONGEST_NS,
    ROW_CPU_NS,
    ROW_DATA_NS,
    ROW_COLLECTIVE_NS,
    ROW_CPU_WAIT_NS,
    ROW_GC_NS,
    ROW_EXCUSED_NS,
    ROW_RESIDENT_BYTES, /* the most */
    ROW_STEPS,
    ROW_CAPTURED, /* steps in which a capture ran */
    ROW_LOST,     /* steps that the monitor missed before one of these */
    ROW_STARTS,   /* steps that were the first of their process */
    ROW_FIELDS
};

/* No field is negative. Times are sums. */
struct history_row {
    int64_t of[ROW_FIELDS];
};

struct history_rows {
    struct history_row *items;
    size_t count, capacity;
};

struct history_row row_of_step(const struct step_record *step);
/* `sum` may be zeroed. */
void row_absorb(struct history_row *sum, const struct history_row *next);
/* Merges neighbours, in place, until at most `most` are left. Gives their number. */
size_t rows_thin(struct history_row *rows, size_t count, size_t most);

static inline int64_t row_mean(const struct history_row *row, enum row_field field)
{
    return row->of[field] / MAX(row->of[ROW_STEPS], 1);
}

/* The mean step, without evaluations and the like. */
static inline int64_t row_step_ns(const struct history_row *row)
{
    return MAX(row_mean(row, ROW_DURATION_NS) - row_mean(row, ROW_EXCUSED_NS), 1);
}

static inline int64_t row_start_unix_ns(const struct history_row *row)
{
    return MAX(row->of[ROW_END_UNIX_NS] - row->of[ROW_DURATION_NS], 0);
}
