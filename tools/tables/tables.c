#include "tables/tables.h"

#include "findings/findings.h"
#include "render/view_cells.h"
#include "tables/event_tables.h"
#include "tables/history_table.h"
#include "tables/job_tables.h"

static const struct table_kind *kind_named(const char *name)
{
    static const struct table_kind *const kinds[] = {&spans_table, &samples_table,  &counters_table,
                                                     &steps_table, &findings_table, &history_table};
    for (size_t at = 0; at < COUNT_OF(kinds); at++)
        if (strcmp(name, kinds[at]->name) == 0)
            return kinds[at];
    return view_named(name) != VIEWS ? &view_table_kind : NULL;
}

static bool keep_patterns(struct table *table, struct text mine)
{
    buffer_add(&table->patterns, mine.bytes, mine.length);
    for (size_t at = 0; at < table->patterns.length; at += strlen(table->patterns.bytes + at) + 1) {
        const char **pattern = ARRAY_PUSH(&table->mine);
        if (!pattern)
            return false;
        *pattern = table->patterns.bytes + at;
    }
    bool is_ok = !table->patterns.failed && ARRAY_PUSH(&table->mine);
    table->options.mine = table->mine.items;
    return is_ok;
}

static void list_columns(struct table *table)
{
    struct column *next = table->columns;
    if (table->kind->is_of_job)
        *next++ = (struct column){"trace", CELL_TEXT};
    *next++ = (struct column){"rank", CELL_INTEGER};
    for (const struct column *own = table->view != VIEWS ? view_columns(table->view)
                                                         : table->kind->columns;
         own->key; own++)
        *next++ = *own;
}

static int add_input(struct table *table, const char *path, struct error *error)
{
    if (table->kind != &history_table)
        return inputs_add(&table->inputs, path, error);
    char **added = ARRAY_PUSH(&table->inputs.paths);
    return added && (*added = strdup(path)) ? 0
                                            : error_system(error, -ENOMEM, "cannot load %s", path);
}

struct table *table_open(const char *name, struct text paths, struct text mine, bool by_shape,
                         struct error *error)
{
    const struct table_kind *kind = kind_named(name);
    struct table *table = kind ? calloc(1, sizeof *table) : NULL;
    if (!table) {
        error_set(error, kind ? -ENOMEM : -EINVAL, "cannot make the table '%s'", name);
        return NULL;
    }
    table->kind = kind;
    table->view = view_named(name);
    table->options =
        (struct model_options){table->view != VIEWS ? 1U << table->view : 0, .by_shape = by_shape};
    list_columns(table);
    int err = keep_patterns(table, mine) ? 0 : error_system(error, -ENOMEM, "cannot load traces");
    for (size_t at = 0; err == 0 && at < paths.length; at += strlen(paths.bytes + at) + 1)
        err = add_input(table, paths.bytes + at, error);
    if (err)
        table_close(table);
    return err ? NULL : table;
}

/* A table that lacks a rank would mislead. Only `findings`, which tells load what can be read, goes
 * on without it. */
static int analyse_job(struct table *table)
{
    struct job *job = &table->job;
    bool has_read = inputs_analyse(&table->inputs, job, table->options);
    if (job->failures.count > 0 && (!has_read || table->kind != &findings_table)) {
        table->error = job->failures.items->error;
        return table->error.code;
    }
    return has_read && findings_draw(job) == 0 ? 0 : -ENOMEM;
}

static void end_trace(struct table *table)
{
    if (table->trace && table->kind->end)
        table->kind->end(table);
    if (!table->kind->is_of_job)
        job_free(&table->job);
    table->trace = NULL;
    table->state = NULL;
    table->position = 0;
}

/* Leaves `table->trace` NULL after the last. */
static int begin_trace(struct table *table)
{
    struct job *job = &table->job;
    size_t next = table->traces_begun++;
    if (table->kind->is_of_job) {
        int err = next == 0 ? analyse_job(table) : 0;
        if (err || next >= job->traces.count)
            return err;
        table->trace = &job->traces.items[next];
    } else {
        if (next >= table->inputs.paths.count)
            return 0;
        if (!(table->trace = ARRAY_PUSH(&job->traces)))
            return -ENOMEM;
        table->trace->path = table->inputs.paths.items[next];
    }
    return table->kind->begin ? table->kind->begin(table, table->trace) : 0;
}

bool table_next(struct table *table, struct cell cells[MAX_COLUMNS])
{
    size_t own = table->kind->is_of_job ? 2 : 1;
    while (table->error.code == 0) {
        struct job_trace *trace = table->trace;
        if (trace && table->kind->read(table, trace, cells + own)) {
            cells[0] = text_cell(text_of(trace->path));
            cells[own - 1] = integer_cell(true, trace->info.report.rank);
            table->position++;
            return true;
        }
        end_trace(table);
        int err = begin_trace(table);
        if (err && table->error.code == 0)
            error_system(&table->error, err, "cannot make the table");
        if (!table->trace)
            break;
    }
    return false;
}

void table_close(struct table *table)
{
    end_trace(table);
    job_free(&table->job);
    inputs_free(&table->inputs);
    buffer_free(&table->patterns);
    buffer_free(&table->scratch);
    free((void *)table->mine.items);
    free(table);
}
