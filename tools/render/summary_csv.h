/* A job's summary as one of several tables, for a spreadsheet. */
#pragma once

#include "analysis/job.h"
#include "analysis/views.h"

struct csv_table;

#define CSV_TABLE_NAMES "operators, kernels, hlo, steps, ranks or findings"

/* NULL if there is none of that name. The empty name gives operators and kernels together. */
const struct csv_table *csv_table_named(const char *name);
const struct csv_table *csv_table_of_view(enum view view);
void csv_add_header(struct buffer *out, const struct csv_table *table);
/* With at most `top` operators and as many kernels. */
void csv_add_rows(struct buffer *out, const struct csv_table *table, const struct job *job,
                  const struct job_trace *trace, size_t top);
