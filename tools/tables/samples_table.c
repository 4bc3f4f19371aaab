#include "readers/read.h"
#include "tables/event_tables.h"

/* Where the rows have got to. `table->position` counts from the thread's first. */
struct cursor {
    size_t thread;
};

static int begin(struct table *table, struct job_trace *trace)
{
    summary_init_for_job(&trace->summary, table->options);
    if (trace_read(trace->path, &trace->summary.sink, &trace->info, &table->error) != 0)
        return table->error.code;
    table->state = calloc(1, sizeof(struct cursor));
    if (!table->state || summary_finish(&trace->summary) != 0)
        return -ENOMEM;
    steps_sort_by_time(&trace->summary.steps);
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): a thread's stacks have a limited depth */
static void add_stack(struct buffer *out, const struct frame *frame)
{
    if (frame->caller->caller) {
        add_stack(out, frame->caller);
        buffer_add_byte(out, ';');
    }
    buffer_add(out, frame->name->bytes, frame->name->length);
}

static bool read_row(struct table *table, struct job_trace *trace, struct cell *cell)
{
    const struct threads *threads = &trace->summary.model.threads;
    size_t *next = &((struct cursor *)table->state)->thread;
    for (; *next < threads->all.count && table->position >= threads->all.items[*next].runs.count;
         ++*next)
        table->position = 0;
    if (*next == threads->all.count)
        return false;
    const struct thread *thread = &threads->all.items[*next];
    const struct stack_run *run = &thread->runs.items[table->position];
    const struct step_time *step = steps_find_by_time(&trace->summary.steps, run->time.start_ns);
    table->scratch.length = 0;
    add_stack(&table->scratch, run->stack);
    *cell++ = integer_cell(step != NULL, step ? step->number : 0);
    *cell++ = integer_cell(true, thread->pid);
    *cell++ = integer_cell(true, thread->tid);
    *cell++ = text_cell(*thread->root->name);
    *cell++ = integer_cell(true, run->time.start_ns);
    *cell++ = integer_cell(true, interval_length(run->time));
    *cell++ = text_cell(text_of(thread_state_code(run->state)));
    *cell++ = integer_cell(true, run->holds_gil);
    *cell++ = place_cell(run->stack->shown ? &run->stack->shown->place : NULL);
    *cell = text_cell(buffer_text(&table->scratch));
    return true;
}

static void end(struct table *table)
{
    free(table->state);
}

static const struct column columns[] = {{"step", CELL_INTEGER},
                                        {"pid", CELL_INTEGER},
                                        {"tid", CELL_INTEGER},
                                        {"thread", CELL_TEXT},
                                        {"start_ns", CELL_INTEGER},
                                        {"duration_ns", CELL_INTEGER},
                                        {"state", CELL_TEXT},
                                        {"holds_gil", CELL_BOOL},
                                        {"place", CELL_PLACE},
                                        {"stack", CELL_TEXT},
                                        {0}};

const struct table_kind samples_table = {"samples", columns, false, begin, read_row, end};
