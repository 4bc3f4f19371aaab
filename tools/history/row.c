#include "history/row.h"

struct history_row row_of_step(const struct step_record *step)
{
    return (struct history_row){{
        [ROW_FIRST_STEP] = step->number,
        [ROW_LAST_STEP] = step->number,
        [ROW_END_UNIX_NS] = step->end_unix_ns,
        [ROW_DURATION_NS] = step->duration_ns,
        [ROW_LONGEST_NS] = step->duration_ns,
        [ROW_CPU_NS] = step->cpu_ns,
        [ROW_DATA_NS] = step->parts_ns[STEP_DATA],
        [ROW_COLLECTIVE_NS] = step->parts_ns[STEP_COLLECTIVE],
        [ROW_CPU_WAIT_NS] = step->cpu_wait_ns,
        [ROW_GC_NS] = step->parts_ns[STEP_GC],
        [ROW_EXCUSED_NS] = step->parts_ns[STEP_EXCUSED],
        [ROW_RESIDENT_BYTES] = step->resident_bytes,
        [ROW_STEPS] = 1,
        [ROW_CAPTURED] = step->was_captured,
    }};
}

void row_absorb(struct history_row *sum, const struct history_row *next)
{
    if (sum->of[ROW_STEPS] == 0) {
        *sum = *next;
        return;
    }
    for (enum row_field field = ROW_LAST_STEP; field < ROW_FIELDS; field++) {
        if (field == ROW_LAST_STEP || field == ROW_END_UNIX_NS)
            sum->of[field] = next->of[field];
        else if (field == ROW_LONGEST_NS || field == ROW_RESIDENT_BYTES)
            sum->of[field] = MAX(sum->of[field], next->of[field]);
        else
            add_to(&sum->of[field], next->of[field]);
    }
}

static size_t merge_up_to(struct history_row *rows, size_t count, int64_t width, bool spans_starts)
{
    size_t last = 0;
    for (size_t at = 1; at < count; at++) {
        if (saturating_add(rows[last].of[ROW_STEPS], rows[at].of[ROW_STEPS]) <= width &&
            (spans_starts || rows[at].of[ROW_STARTS] == 0))
            row_absorb(&rows[last], &rows[at]);
        else
            rows[++last] = rows[at];
    }
    return last + 1;
}

size_t rows_thin(struct history_row *rows, size_t count, size_t most)
{
    int64_t steps = 0;
    size_t starts = 0;
    for (size_t at = 0; at < count; at++) {
        add_to(&steps, rows[at].of[ROW_STEPS]);
        starts += rows[at].of[ROW_STARTS] > 0;
    }
    /* Powers of two, so that two rows of one width make a row of the next. */
    int64_t width = 2;
    while (width < steps / (int64_t)most)
        width = saturating_add(width, width);
    /* A restart stays at the edge of a row, unless restarts alone would fill the rows. */
    for (; count > most; width = saturating_add(width, width))
        count = merge_up_to(rows, count, width, starts > most / 2);
    return count;
}
