#include "analysis/modules.h"
#include "readers/read.h"
#include "tables/event_tables.h"

/* The position of each column. */
enum {
    STEP,
    NAME,
    CATEGORY,
    START,
    DURATION,
    SELF,
    ID,
    PARENT,
    PID,
    TID,
    PHASE,
    MODULE,
    PLACE,
    DEVICE,
    FLOPS,
    BYTES,
    SHAPES,
    COLUMNS
};

struct span_figures {
    struct span_cost *costs;
    int64_t *self_ns;
};

static void find_self_times(const struct span_list *spans, int64_t *self_ns, int64_t *ends_ns)
{
    for (size_t at = 0; at < spans->all.count; at++) {
        struct interval time = spans->all.items[at].time;
        uint32_t parent = spans->parents[at];
        self_ns[at] = interval_length(time);
        ends_ns[at] = time.end_ns = MIN(time.end_ns, parent != NO_SPAN ? ends_ns[parent] : NEVER);
        if (parent != NO_SPAN)
            add_to(&self_ns[parent], -interval_length(time));
    }
}

static int begin(struct table *table, struct job_trace *trace)
{
    struct model_options options = {
        .by_shape = true, .keeps_spans = true, .mine = table->options.mine};
    summary_init_for_job(&trace->summary, options);
    if (trace_read(trace->path, &trace->summary.sink, &trace->info, &table->error) != 0)
        return table->error.code;
    struct span_figures *figures = table->state = calloc(1, sizeof *figures);
    if (!figures || summary_finish(&trace->summary) != 0)
        return -ENOMEM;
    const struct linked_spans *linked = &trace->summary.model.linked;
    figures->self_ns = calloc(linked->spans.all.count + 1, sizeof *figures->self_ns);
    int64_t *ends_ns = calloc(linked->spans.all.count + 1, sizeof *ends_ns);
    bool is_ok = figures->self_ns && ends_ns;
    if (is_ok)
        find_self_times(&linked->spans, figures->self_ns, ends_ns);
    free(ends_ns);
    figures->costs = span_costs_find(linked);
    return is_ok && figures->costs ? 0 : -ENOMEM;
}

static void describe(struct cell *cells, const struct label *label, struct interval time,
                     const struct span_row *row)
{
    cells[NAME] = (struct cell){true, .text = *label->name};
    cells[CATEGORY] = (struct cell){true, .text = *label->category};
    cells[START] = integer_cell(true, time.start_ns);
    cells[DURATION] = cells[SELF] = integer_cell(true, interval_length(time));
    cells[PID] = integer_cell(true, row->pid);
    cells[TID] = integer_cell(true, row->tid);
    cells[SHAPES] = text_cell(*label->shapes);
}

static void add_step(struct cell *cells, const struct linked_spans *linked, int64_t time_ns)
{
    const struct step_time *step = steps_find_by_time(&linked->steps, time_ns);
    cells[STEP] = integer_cell(step != NULL, step ? step->number : 0);
}

/* What a thread of the host was in at that time. */
static void add_context(struct cell *cells, struct linked_spans *linked, const struct span_row *row,
                        int64_t time_ns)
{
    const struct thread *thread = threads_find(linked->threads, row->pid, row->tid);
    const struct frame *stack = thread ? thread_stack_at(thread, time_ns) : NULL;
    cells[MODULE] = text_cell(module_at(linked, row, time_ns));
    cells[PLACE] = place_cell(stack && stack->shown ? &stack->shown->place : NULL);
}

static void read_span(const struct table *table, struct linked_spans *linked, uint32_t at,
                      struct cell *cells)
{
    const struct span_figures *figures = table->state;
    const struct label *label = linked_label(linked, at);
    const struct span_row *row = span_list_row(&linked->spans, at);
    struct interval time = linked->spans.all.items[at].time;
    uint32_t parent = linked->spans.parents[at];
    bool has_demand = figures->costs[at].has_demand;
    describe(cells, label, time, row);
    add_step(cells, linked, time.start_ns);
    add_context(cells, linked, row, time.start_ns);
    if (call_kind_is_on_host(label->kind) && label->kind != CALL_STEP)
        cells[PHASE] = text_cell(text_of(phase_name(linked_phase_at(linked, row, time.start_ns))));
    cells[SELF] = integer_cell(true, figures->self_ns[at]);
    cells[PARENT] = integer_cell(parent != NO_SPAN, table->first_id + parent);
    cells[DEVICE] = integer_cell(true, figures->costs[at].device_ns);
    cells[FLOPS] = integer_cell(has_demand, label->demand.flops);
    cells[BYTES] = integer_cell(has_demand && label->demand.bytes > 0, label->demand.bytes);
}

static void read_work(const struct table *table, struct linked_spans *linked,
                      const struct work *work, struct cell *cells)
{
    describe(cells, work_label(linked, work), work->time,
             &linked->work.streams.all.items[work->stream]);
    add_step(cells, linked, work->launched.start_ns);
    if (work->launch == NO_SPAN)
        return;
    add_context(cells, linked, span_list_row(&linked->spans, work->launch),
                work->launched.start_ns);
    cells[PHASE] = text_cell(text_of(phase_name(work->phase)));
    cells[PARENT] = integer_cell(true, table->first_id + work->launch);
}

/* The model has some spans twice. */
static bool is_copy(const struct span_list *spans, size_t at)
{
    unsigned layer = span_list_row(spans, (uint32_t)at)->layer;
    return layer == LAYER_MODULES || layer == LAYER_SEQUENCES;
}

static bool read_row(struct table *table, struct job_trace *trace, struct cell *cells)
{
    struct linked_spans *linked = &trace->summary.model.linked;
    size_t spans = linked->spans.all.count;
    while (table->position < spans && is_copy(&linked->spans, table->position))
        table->position++;
    if (table->position >= spans + linked->work.all.count) {
        table->first_id += (int64_t)table->position;
        return false;
    }
    memset(cells, 0, COLUMNS * sizeof *cells);
    cells[ID] = integer_cell(true, table->first_id + (int64_t)table->position);
    if (table->position < spans)
        read_span(table, linked, (uint32_t)table->position, cells);
    else
        read_work(table, linked, &linked->work.all.items[table->position - spans], cells);
    return true;
}

static void end(struct table *table)
{
    struct span_figures *figures = table->state;
    if (figures) {
        free(figures->costs);
        free(figures->self_ns);
    }
    free(figures);
}

static const struct column columns[COLUMNS + 1] = {
    {"step", CELL_INTEGER},     {"name", CELL_TEXT},           {"category", CELL_TEXT},
    {"start_ns", CELL_INTEGER}, {"duration_ns", CELL_INTEGER}, {"self_ns", CELL_INTEGER},
    {"id", CELL_INTEGER},       {"parent", CELL_INTEGER},      {"pid", CELL_INTEGER},
    {"tid", CELL_INTEGER},      {"phase", CELL_TEXT},          {"module", CELL_TEXT},
    {"place", CELL_PLACE},      {"device_ns", CELL_INTEGER},   {"flops", CELL_INTEGER},
    {"bytes", CELL_INTEGER},    {"shapes", CELL_TEXT}};

const struct table_kind spans_table = {"spans", columns, false, begin, read_row, end};
