/* The tables with a row for each event of a trace. */
#pragma once

#include "tables/table.h"

extern const struct table_kind spans_table;
extern const struct table_kind samples_table;
extern const struct table_kind counters_table;
