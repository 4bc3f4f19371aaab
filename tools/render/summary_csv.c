#include "render/summary_csv.h"

#include <inttypes.h>

#include "base/escape.h"
#include "findings/findings.h"
#include "render/view_cells.h"

struct rows {
    struct buffer *out;
    const struct job *job;
    const struct job_trace *trace;
    size_t top;
};

struct csv_table {
    const char *name;
    const char *columns;
    void (*add)(const struct rows *rows); /* NULL for a view */
};

/* A spreadsheet would compute such a cell, even in quotes and after spaces. */
static bool looks_like_formula(struct text text)
{
    size_t at = 0;
    while (at < text.length && text.bytes[at] == ' ')
        at++;
    return at < text.length && strchr("=+-@", text.bytes[at]);
}

static void add_quoted(struct buffer *out, struct text text)
{
    struct buffer printable = {0};
    terminal_add_text(&printable, text);
    out->failed |= printable.failed;
    buffer_add_string(out, looks_like_formula(buffer_text(&printable)) ? "\"'" : "\"");
    for (size_t at = 0; at < printable.length; at++) {
        if (printable.bytes[at] == '"')
            buffer_add_byte(out, '"');
        buffer_add_byte(out, printable.bytes[at]);
    }
    buffer_add_byte(out, '"');
    buffer_free(&printable);
}

static void add_text(struct buffer *out, struct text text)
{
    buffer_add_byte(out, ',');
    add_quoted(out, text);
}

static void add_seconds(struct buffer *out, bool is_known, int64_t duration_ns)
{
    buffer_add_byte(out, ',');
    if (is_known)
        buffer_add_fixed(out, duration_ns, 9);
}

static void add_place(struct buffer *out, const struct code_place *place)
{
    if (place->file.length == 0) {
        buffer_add_string(out, ",,,");
        return;
    }
    add_text(out, place->file);
    buffer_printf(out, ",%" PRId64, place->line);
    add_text(out, place->function);
}

static void begin_row(const struct rows *rows)
{
    add_quoted(rows->out, text_of(rows->trace->path));
    buffer_printf(rows->out, ",%" PRId64, rows->trace->info.report.rank);
}

static void add_totals(const struct rows *rows, const struct total_list *list)
{
    for (size_t at = 0; at < MIN(rows->top, list->count); at++) {
        const struct operator_total *total = &list->items[at];
        begin_row(rows);
        add_text(rows->out, *total->name);
        add_text(rows->out, *total->shapes);
        buffer_printf(rows->out, ",%s,%" PRId64, total_category(total), total->calls);
        add_seconds(rows->out, true, total->self.time_ns);
        add_seconds(rows->out, true, total->total.time_ns);
        buffer_add_byte(rows->out, '\n');
    }
}

static void add_operators(const struct rows *rows)
{
    add_totals(rows, &rows->trace->summary.operators);
}

static void add_kernels(const struct rows *rows)
{
    add_totals(rows, &rows->trace->summary.kernels);
}

static void add_operators_and_kernels(const struct rows *rows)
{
    add_operators(rows);
    add_kernels(rows);
}

static void add_hlo(const struct rows *rows)
{
    size_t count = 0;
    ARRAY_EACH (total, &rows->trace->summary.operators) {
        if (total->kind != CALL_XLA_OP || count++ >= rows->top)
            continue;
        begin_row(rows);
        add_text(rows->out, *total->name);
        add_text(rows->out, *total->module);
        buffer_printf(rows->out, ",%" PRId64, total->calls);
        add_seconds(rows->out, true, total->self.time_ns);
        add_seconds(rows->out, true, total->total.time_ns);
        buffer_add_byte(rows->out, '\n');
    }
}

static void add_steps(const struct rows *rows)
{
    const step_list *steps = &rows->trace->summary.steps;
    for (size_t at = 0; at < steps->count; at++) {
        const struct step_time *step = &steps->items[at];
        begin_row(rows);
        buffer_printf(rows->out, ",%" PRId64 ",%s", step->number, json_bool_text(step->is_whole));
        add_seconds(rows->out, true, step->duration_ns);
        add_seconds(rows->out, true, step->data_wait_ns);
        add_seconds(rows->out, true, step->communication_ns);
        add_seconds(rows->out, true, interval_length(step->host));
        buffer_add_byte(rows->out, '\n');
    }
}

static void add_rank(const struct rows *rows)
{
    struct buffer *out = rows->out;
    const struct summary *summary = &rows->trace->summary;
    const struct gpu_time *gpu = &summary->model.gpu;
    begin_row(rows);
    buffer_printf(out, ",%zu", summary->spread.count);
    add_seconds(out, summary->spread.count > 0, summary->spread.median_ns);
    add_seconds(out, summary->spread.count > 0, summary->spread.deviation_ns);
    add_seconds(out, true, summary->measured_ns);
    add_seconds(out, true, summary->data_wait_ns);
    add_seconds(out, true, summary->communication_ns);
    add_seconds(out, rows->job->compared_steps > 0, rows->trace->lateness.waited_ns);
    add_seconds(out, rows->job->compared_steps > 0, rows->trace->lateness.late_ns);
    const int64_t gpu_ns[] = {gpu->compute_ns, gpu->communication_ns, gpu->memory_ns, gpu->idle_ns,
                              gpu->overlap_ns};
    for (size_t at = 0; at < COUNT_OF(gpu_ns); at++)
        add_seconds(out, gpu->devices > 0, gpu_ns[at]);
    buffer_add_byte(out, '\n');
}

static void add_findings(const struct rows *rows)
{
    for (size_t at = 0; at < rows->job->findings.count; at++) {
        const struct finding *finding = &rows->job->findings.items[at];
        if (finding->trace != rows->trace)
            continue;
        begin_row(rows);
        buffer_printf(rows->out, ",%s,%.6f", finding_kind_name(finding->kind), finding->share);
        add_seconds(rows->out, true, finding->cost_ns);
        add_text(rows->out, text_of(finding->text));
        buffer_printf(rows->out, ",%zu", at + 1);
        add_place(rows->out, &finding->place);
        buffer_add_byte(rows->out, '\n');
    }
}

static void add_cells(struct buffer *out, const struct column *nested, const struct cell *given)
{
    struct column columns[MAX_COLUMNS];
    struct cell cells[MAX_COLUMNS];
    columns_flatten(columns, nested);
    cells_flatten(cells, nested, given);
    for (size_t at = 0; columns[at].key; at++) {
        enum cell_type type = columns[at].type;
        if (!cells[at].is_known || type == CELL_SECONDS)
            add_seconds(out, cells[at].is_known, cells[at].integer);
        else if (type == CELL_TEXT)
            add_text(out, cells[at].text);
        else if (type == CELL_REAL)
            buffer_printf(out, ",%.9g", cells[at].real);
        else
            buffer_printf(out, ",%" PRId64, cells[at].integer);
    }
}

static void add_view(const struct rows *rows, enum view view)
{
    struct view_table table = view_of(&rows->trace->summary.model, view);
    struct buffer name = {0};
    for (size_t at = 0; at < table.rows.count && (at < rows->top || view == VIEW_PHASE); at++) {
        struct cell cells[MAX_COLUMNS];
        view_row_cells(&table.rows.items[at], view, &name, cells);
        begin_row(rows);
        add_cells(rows->out, view_columns(view), cells);
        buffer_add_byte(rows->out, '\n');
    }
    rows->out->failed |= table.has_failed || name.failed;
    buffer_free(&name);
    view_free(&table);
}

#define TOTAL_COLUMNS "name,shapes,category,calls,self_seconds,total_seconds"

const struct csv_table *csv_table_named(const char *name)
{
    static const struct csv_table tables[] = {
        {"", TOTAL_COLUMNS, add_operators_and_kernels},
        {"operators", TOTAL_COLUMNS, add_operators},
        {"kernels", TOTAL_COLUMNS, add_kernels},
        {"hlo", "name,module,calls,self_seconds,total_seconds", add_hlo},
        {"steps", "step,whole,seconds,data_wait_seconds,collective_seconds,host_seconds",
         add_steps},
        {"ranks",
         "steps,median_seconds,deviation_seconds,measured_seconds,data_wait_seconds,"
         "collective_seconds,waited_seconds,late_seconds,compute_seconds,communication_seconds,"
         "memory_seconds,idle_seconds,overlap_seconds",
         add_rank},
        {"findings", "kind,share,seconds,text,order,file,line,function", add_findings},
    };
    for (size_t at = 0; at < COUNT_OF(tables); at++)
        if (strcmp(name, tables[at].name) == 0)
            return &tables[at];
    return NULL;
}

static const struct csv_table views[VIEWS];

const struct csv_table *csv_table_of_view(enum view view)
{
    return &views[view];
}

void csv_add_header(struct buffer *out, const struct csv_table *table)
{
    if (table->add) {
        buffer_printf(out, "trace,rank,%s\n", table->columns);
        return;
    }
    struct column columns[MAX_COLUMNS];
    columns_flatten(columns, view_columns((enum view)(table - views)));
    buffer_add_string(out, "trace,rank");
    for (const struct column *column = columns; column->key; column++)
        buffer_printf(out, ",%s", column->key);
    buffer_add_byte(out, '\n');
}

void csv_add_rows(struct buffer *out, const struct csv_table *table, const struct job *job,
                  const struct job_trace *trace, size_t top)
{
    struct rows rows = {out, job, trace, top};
    if (table->add)
        table->add(&rows);
    else
        add_view(&rows, (enum view)(table - views));
}
