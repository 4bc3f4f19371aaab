/* The tables that come from a job's analysis. */
#pragma once

#include "tables/table.h"

extern const struct table_kind steps_table;
extern const struct table_kind findings_table;
extern const struct table_kind view_table_kind; /* that of `table->view` */
