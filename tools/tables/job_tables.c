#include "tables/job_tables.h"

#include "findings/finding.h"
#include "render/view_cells.h"

static bool read_step(struct table *table, struct job_trace *trace, struct cell *cell)
{
    if (table->position >= trace->summary.steps.count)
        return false;
    const struct step_time *step = &trace->summary.steps.items[table->position];
    const int64_t values[] = {step->number,
                              step->is_whole,
                              step->start_ns,
                              step->duration_ns,
                              interval_length(step->host),
                              step->data_wait_ns,
                              step->communication_ns};
    for (size_t at = 0; at < COUNT_OF(values); at++)
        cell[at] = integer_cell(true, values[at]);
    return true;
}

const struct table_kind steps_table = {"steps",
                                       (const struct column[]){{"step", CELL_INTEGER},
                                                               {"whole", CELL_BOOL},
                                                               {"start_ns", CELL_INTEGER},
                                                               {"seconds", CELL_SECONDS},
                                                               {"host_seconds", CELL_SECONDS},
                                                               {"data_wait_seconds", CELL_SECONDS},
                                                               {"collective_seconds", CELL_SECONDS},
                                                               {0}},
                                       true, .read = read_step};

static bool read_finding(struct table *table, struct job_trace *trace, struct cell *cell)
{
    const struct job *job = &table->job;
    while (table->position < job->findings.count &&
           job->findings.items[table->position].trace != trace)
        table->position++;
    if (table->position >= job->findings.count)
        return false;
    const struct finding *finding = &job->findings.items[table->position];
    *cell++ = integer_cell(true, (int64_t)table->position + 1);
    *cell++ = text_cell(text_of(finding_kind_name(finding->kind)));
    *cell++ = real_cell(true, finding->share);
    *cell++ = integer_cell(true, finding->cost_ns);
    *cell++ = text_cell(text_of(finding->text));
    *cell = place_cell(&finding->place);
    return true;
}

const struct table_kind findings_table = {"findings",
                                          (const struct column[]){{"order", CELL_INTEGER},
                                                                  {"kind", CELL_TEXT},
                                                                  {"share", CELL_REAL},
                                                                  {"seconds", CELL_SECONDS},
                                                                  {"text", CELL_TEXT},
                                                                  {"place", CELL_PLACE},
                                                                  {0}},
                                          true, .read = read_finding};

static int begin_view(struct table *table, struct job_trace *trace)
{
    struct view_table *view = table->state = malloc(sizeof *view);
    if (view)
        *view = view_of(&trace->summary.model, table->view);
    return !view || view->has_failed ? -ENOMEM : 0;
}

static bool read_view(struct table *table, struct job_trace *trace, struct cell *cells)
{
    (void)trace;
    const struct view_table *view = table->state;
    if (table->position >= view->rows.count)
        return false;
    view_row_cells(&view->rows.items[table->position], table->view, &table->scratch, cells);
    return true;
}

static void end_view(struct table *table)
{
    if (table->state)
        view_free(table->state);
    free(table->state);
}

const struct table_kind view_table_kind = {"", NULL, true, begin_view, read_view, end_view};
