/* The rows of a history, whose directory stands in for a trace. */
#pragma once

#include "tables/table.h"

extern const struct table_kind history_table;
