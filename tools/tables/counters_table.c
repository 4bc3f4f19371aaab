#include "readers/read.h"
#include "tables/event_tables.h"

struct counter_value {
    const struct text *name;
    const struct text *series;
    int64_t pid;
    int64_t time_ns;
    double value;
};

struct counters {
    struct event_consumer consumer; /* first, so that the consumer is the whole */
    struct string_table strings;
    ARRAY(struct counter_value) values;
};

static int add_event(struct event_consumer *consumer, const struct trace_event *event)
{
    struct counters *counters = (struct counters *)consumer;
    for (size_t at = 0; event->kind == EVENT_COUNTER && at < event->arg_count; at++) {
        const struct trace_arg *arg = &event->args[at];
        if (arg->type != SIDETRACE_ARG_INT && arg->type != SIDETRACE_ARG_DOUBLE)
            continue;
        struct counter_value value = {
            string_table_intern(&counters->strings, event->name),
            string_table_intern(&counters->strings, arg->key), event->pid, event->start_ns,
            arg->type == SIDETRACE_ARG_INT ? (double)arg->integer : arg->real};
        if (!value.name || !value.series || !ARRAY_PUSH(&counters->values))
            return -ENOMEM;
        counters->values.items[counters->values.count - 1] = value;
    }
    return 0;
}

static int begin(struct table *table, struct job_trace *trace)
{
    struct counters *counters = table->state = calloc(1, sizeof *counters);
    if (!counters)
        return -ENOMEM;
    counters->consumer.event = add_event;
    return trace_read(trace->path, &counters->consumer, &trace->info, &table->error);
}

static bool read_row(struct table *table, struct job_trace *trace, struct cell *cell)
{
    (void)trace;
    const struct counters *counters = table->state;
    if (table->position >= counters->values.count)
        return false;
    const struct counter_value *value = &counters->values.items[table->position];
    *cell++ = integer_cell(true, value->pid);
    *cell++ = (struct cell){true, .text = *value->name};
    *cell++ = (struct cell){true, .text = *value->series};
    *cell++ = integer_cell(true, value->time_ns);
    *cell = real_cell(true, value->value);
    return true;
}

static void end(struct table *table)
{
    struct counters *counters = table->state;
    if (counters) {
        string_table_free(&counters->strings);
        free(counters->values.items);
    }
    free(counters);
}

static const struct column columns[] = {{"pid", CELL_INTEGER}, {"name", CELL_TEXT},
                                        {"series", CELL_TEXT}, {"time_ns", CELL_INTEGER},
                                        {"value", CELL_REAL},  {0}};

const struct table_kind counters_table = {"counters", columns, false, begin, read_row, end};
