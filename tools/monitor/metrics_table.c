#include "monitor/metrics_table.h"

#include "base/escape.h"

#define ONE_TWO_FIVE(unit) (unit), 2 * (unit), 5 * (unit)

const int64_t step_buckets_ns[STEP_BUCKETS] = {
    ONE_TWO_FIVE(MILLISECOND), ONE_TWO_FIVE(10 * MILLISECOND), ONE_TWO_FIVE(100 * MILLISECOND),
    ONE_TWO_FIVE(SECOND),      ONE_TWO_FIVE(10 * SECOND),      ONE_TWO_FIVE(100 * SECOND)};

struct rank_row *metrics_table_row(struct metrics_table *table, int64_t rank)
{
    struct rank_row *oldest = NULL; /* of those that have ended */
    for (struct rank_row *row = table->ranks; row < table->ranks + table->rank_count; row++) {
        if (row->rank == rank)
            return row;
        if (row->values[VALUE_PROCESSES] == 0 &&
            (!oldest ||
             row->values[VALUE_LAST_STEP_UNIX_NS] < oldest->values[VALUE_LAST_STEP_UNIX_NS]))
            oldest = row;
    }
    struct rank_row *row =
        table->rank_count < MAX_METRIC_RANKS ? &table->ranks[table->rank_count++] : oldest;
    if (row)
        *row = (struct rank_row){.rank = rank};
    return row;
}

/* The job can write anything into its step log. */
static void add(int64_t *sum, int64_t more)
{
    if (__builtin_add_overflow(*sum, more, sum))
        *sum = INT64_MAX;
}

void rank_row_add_step(struct rank_row *row, const struct step_record *step)
{
    size_t bucket = 0;
    while (bucket < STEP_BUCKETS && step->duration_ns > step_buckets_ns[bucket])
        bucket++;
    row->steps[bucket]++;
    add(&row->steps_ns, step->duration_ns);
    add(&row->values[VALUE_DATA_NS], step->parts_ns[STEP_DATA]);
    add(&row->values[VALUE_COLLECTIVE_NS], step->parts_ns[STEP_COLLECTIVE]);
    add(&row->values[VALUE_GC_NS], step->parts_ns[STEP_GC]);
    add(&row->values[VALUE_CPU_NS], step->cpu_ns);
    add(&row->values[VALUE_CPU_WAIT_NS], step->cpu_wait_ns);
    row->values[VALUE_LAST_STEP] = step->number;
    row->values[VALUE_LAST_STEP_UNIX_NS] = step->end_unix_ns;
}

void rank_row_add_lost(struct rank_row *row, int64_t steps)
{
    add(&row->values[VALUE_LOST_STEPS], steps);
}

/* Prometheus refuses a whole scrape for one label that is not UTF-8. */
static void add_label_value(struct buffer *out, const char *name)
{
    struct buffer printable = {0};
    terminal_add_text(&printable, text_of(name));
    for (size_t at = 0; at < printable.length; at++) {
        if (printable.bytes[at] == '\\' || printable.bytes[at] == '"')
            buffer_add_byte(out, '\\');
        buffer_add_byte(out, printable.bytes[at]);
    }
    out->failed |= printable.failed;
    buffer_free(&printable);
}

static struct trigger_row *find_trigger(struct metrics_table *table, const char *label)
{
    for (size_t at = 0; at < table->trigger_count; at++)
        if (strcmp(table->triggers[at].label, label) == 0)
            return &table->triggers[at];
    return NULL;
}

/* Names are compared once escaped, since two can be escaped alike. The last row is for the rest. */
void metrics_table_add_traces(struct metrics_table *table, const char *trigger, int64_t traces)
{
    struct buffer escaped = {0};
    add_label_value(&escaped, trigger);
    const char *label = buffer_string(&escaped);
    if (!label || escaped.length >= sizeof table->triggers->label ||
        (table->trigger_count >= MAX_METRIC_TRIGGERS - 1 && !find_trigger(table, label)))
        label = "other";
    struct trigger_row *row = find_trigger(table, label);
    if (!row) {
        row = &table->triggers[table->trigger_count++];
        COPY_STRING(row->label, label);
    }
    row->traces += traces;
    buffer_free(&escaped);
}

void metrics_table_copy(struct metrics_table *to, const struct metrics_table *from)
{
    memcpy(to, from,
           offsetof(struct metrics_table, ranks) + from->rank_count * sizeof *from->ranks);
}
