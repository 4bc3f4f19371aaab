#include "tables/history_table.h"

#include "history/directory.h"

struct cursor {
    struct history_directory directory;
    struct history_file rank;
};

static int begin(struct table *table, struct job_trace *trace)
{
    struct cursor *cursor = table->state = calloc(1, sizeof *cursor);
    return cursor ? history_directory_open(&cursor->directory, trace->path, &table->error)
                  : -ENOMEM;
}

static bool read_row(struct table *table, struct job_trace *trace, struct cell *cell)
{
    static const enum row_field means[] = {ROW_DURATION_NS, ROW_DATA_NS,     ROW_COLLECTIVE_NS,
                                           ROW_CPU_NS,      ROW_CPU_WAIT_NS, ROW_GC_NS,
                                           ROW_EXCUSED_NS};
    struct cursor *cursor = table->state;
    while (table->position >= cursor->rank.rows.count) {
        history_file_free(&cursor->rank);
        int result = history_directory_next(&cursor->directory, &cursor->rank);
        if (result < 0)
            error_system(&table->error, result, "cannot read %s", trace->path);
        if (result <= 0)
            return false;
        table->position = 0;
    }
    const struct history_row *row = &cursor->rank.rows.items[table->position];
    trace->info.report.rank = cursor->rank.rank;
    *cell++ = integer_cell(true, row->of[ROW_FIRST_STEP]);
    *cell++ = integer_cell(true, row->of[ROW_LAST_STEP]);
    *cell++ = integer_cell(true, row->of[ROW_STEPS]);
    *cell++ = integer_cell(true, row->of[ROW_END_UNIX_NS]);
    for (size_t at = 0; at < COUNT_OF(means); at++)
        *cell++ = integer_cell(true, row_mean(row, means[at]));
    *cell++ = integer_cell(true, row->of[ROW_LONGEST_NS]);
    *cell++ = integer_cell(true, row->of[ROW_RESIDENT_BYTES]);
    *cell++ = integer_cell(true, row->of[ROW_CAPTURED]);
    *cell++ = integer_cell(true, row->of[ROW_LOST]);
    *cell = integer_cell(true, row->of[ROW_STARTS]);
    return true;
}

static void end(struct table *table)
{
    struct cursor *cursor = table->state;
    if (cursor) {
        history_file_free(&cursor->rank);
        history_directory_free(&cursor->directory);
    }
    free(cursor);
}

static const struct column columns[] = {{"first_step", CELL_INTEGER},
                                        {"last_step", CELL_INTEGER},
                                        {"steps", CELL_INTEGER},
                                        {"end_time", CELL_SECONDS},
                                        {"step_seconds", CELL_SECONDS},
                                        {"data_seconds", CELL_SECONDS},
                                        {"collective_seconds", CELL_SECONDS},
                                        {"cpu_seconds", CELL_SECONDS},
                                        {"cpu_wait_seconds", CELL_SECONDS},
                                        {"gc_seconds", CELL_SECONDS},
                                        {"excused_seconds", CELL_SECONDS},
                                        {"longest_seconds", CELL_SECONDS},
                                        {"resident_bytes", CELL_INTEGER},
                                        {"captured_steps", CELL_INTEGER},
                                        {"lost_steps", CELL_INTEGER},
                                        {"starts", CELL_INTEGER},
                                        {0}};

const struct table_kind history_table = {"history", columns, false, begin, read_row, end};
