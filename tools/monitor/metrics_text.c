#include "monitor/metrics_text.h"

#include <inttypes.h>

enum { SECONDS = 9 }; /* the decimals that turn nanoseconds into them */

struct family {
    const char *name, *type, *help;
    int decimals;
};

static const struct family rank_families[RANK_VALUES] = {
    [VALUE_DATA_NS] = {"step_data_wait_seconds_total", "counter",
                       "Time in which the stepping thread waited for a DataLoader.", SECONDS},
    [VALUE_COLLECTIVE_NS] = {"step_collective_seconds_total", "counter",
                             "Time in which a collective ran on the host.", SECONDS},
    [VALUE_GC_NS] = {"step_gc_seconds_total", "counter", "Time in which Python collected garbage.",
                     SECONDS},
    [VALUE_CPU_NS] = {"step_cpu_seconds_total", "counter", "CPU time of the stepping thread.",
                      SECONDS},
    [VALUE_CPU_WAIT_NS] = {"step_cpu_wait_seconds_total", "counter",
                           "Time in which the stepping thread was ready, but had no CPU.", SECONDS},
    [VALUE_LOST_STEPS] = {"lost_steps_total", "counter",
                          "Steps that were not read in time, and are in no other metric.", 0},
    [VALUE_LAST_STEP] = {"last_step", "gauge", "The number of the last step that ended.", 0},
    [VALUE_LAST_STEP_UNIX_NS] = {"last_step_timestamp_seconds", "gauge",
                                 "The Unix time at which the last step ended.", SECONDS},
    [VALUE_RESIDENT_BYTES] = {"resident_memory_bytes", "gauge",
                              "Resident memory of the rank's processes at their last steps.", 0},
    [VALUE_PROCESSES] = {"processes", "gauge", "Running processes that have stepped as this rank.",
                         0},
};

static void add_heading(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP sidetrace_%s %s\n# TYPE sidetrace_%s %s\n", name, help, name, type);
}

/* Without zeros at the end, which is how a query spells the label `le`. */
static void add_number(struct buffer *out, int64_t value, int decimals)
{
    for (; decimals > 0 && value % 10 == 0; decimals--)
        value /= 10;
    buffer_add_fixed(out, value, decimals);
}

static void add_sample(struct buffer *out, const char *name, int64_t rank, int64_t value,
                       int decimals)
{
    buffer_printf(out, "sidetrace_%s{rank=\"%" PRId64 "\"} ", name, rank);
    add_number(out, value, decimals);
    buffer_add_byte(out, '\n');
}

static void add_histogram(struct buffer *out, const struct rank_row *row)
{
    int64_t steps = 0;
    for (size_t bucket = 0; bucket <= STEP_BUCKETS; bucket++) {
        steps += row->steps[bucket];
        buffer_printf(out, "sidetrace_step_seconds_bucket{rank=\"%" PRId64 "\",le=\"", row->rank);
        if (bucket < STEP_BUCKETS)
            add_number(out, step_buckets_ns[bucket], SECONDS);
        else
            buffer_add_string(out, "+Inf");
        buffer_printf(out, "\"} %" PRId64 "\n", steps);
    }
    add_sample(out, "step_seconds_sum", row->rank, row->steps_ns, SECONDS);
    add_sample(out, "step_seconds_count", row->rank, steps, 0);
}

void metrics_add_text(struct buffer *out, const struct metrics_table *table)
{
    const struct rank_row *end = table->ranks + table->rank_count;
    add_heading(out, "step_seconds", "histogram", "How long steps took.");
    for (const struct rank_row *row = table->ranks; row < end; row++)
        add_histogram(out, row);
    for (size_t value = 0; value < RANK_VALUES; value++) {
        const struct family *family = &rank_families[value];
        add_heading(out, family->name, family->type, family->help);
        for (const struct rank_row *row = table->ranks; row < end; row++)
            add_sample(out, family->name, row->rank, row->values[value], family->decimals);
    }
    add_heading(out, "traces_total", "counter", "Traces that a trigger or the monitor saved.");
    for (size_t at = 0; at < table->trigger_count; at++)
        buffer_printf(out, "sidetrace_traces_total{trigger=\"%s\"} %" PRId64 "\n",
                      table->triggers[at].label, table->triggers[at].traces);
    add_heading(out, "history_failed", "gauge", "1 if the history can no longer be written.");
    buffer_printf(out, "sidetrace_history_failed %d\n", table->has_history_failed);
}
