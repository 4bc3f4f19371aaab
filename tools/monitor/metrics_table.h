/* The numbers behind the metrics. There is one row for each value of a label, so no series can
 * appear twice. A table has a fixed size and no pointers, and a zeroed one is empty. */
#pragma once

#include "model/step_record.h"

enum { MAX_METRIC_RANKS = 1024, MAX_METRIC_TRIGGERS = 32, STEP_BUCKETS = 18 };

/* The upper bounds. */
extern const int64_t step_buckets_ns[STEP_BUCKETS];

enum rank_value {
    VALUE_DATA_NS,
    VALUE_COLLECTIVE_NS,
    VALUE_GC_NS,
    VALUE_CPU_NS,
    VALUE_CPU_WAIT_NS,
    VALUE_LOST_STEPS,
    VALUE_LAST_STEP,
    VALUE_LAST_STEP_UNIX_NS,
    VALUE_RESIDENT_BYTES,
    VALUE_PROCESSES,
    RANK_VALUES
};

/* Of all the processes that have, or had, this rank. */
struct rank_row {
    int64_t rank;
    int64_t steps[STEP_BUCKETS + 1]; /* not cumulative; the last has no bound */
    int64_t steps_ns;
    int64_t values[RANK_VALUES];
};

struct trigger_row {
    char label[80]; /* escaped */
    int64_t traces;
};

struct metrics_table {
    bool has_history_failed;
    size_t trigger_count, rank_count;
    struct trigger_row triggers[MAX_METRIC_TRIGGERS];
    struct rank_row ranks[MAX_METRIC_RANKS];
};

/* Makes it if need be. NULL if every row is another rank's that has a process. */
struct rank_row *metrics_table_row(struct metrics_table *table, int64_t rank);
void rank_row_add_step(struct rank_row *row, const struct step_record *step);
void rank_row_add_lost(struct rank_row *row, int64_t steps);
void metrics_table_add_traces(struct metrics_table *table, const char *trigger, int64_t traces);
/* Only the rows that are in use. */
void metrics_table_copy(struct metrics_table *to, const struct metrics_table *from);
