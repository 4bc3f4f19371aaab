/* The tables of sidetrace.load, by name. */
#pragma once

#include "tables/table.h"

/* `name` is a view's, or "spans", "samples", "counters", "steps", "findings" or "history". Each
 * path and each pattern of `mine` ends with a NUL. NULL on an error, which is -EINVAL for an
 * unknown name. */
struct table *table_open(const char *name, struct text paths, struct text mine, bool by_shape,
                         struct error *error);
/* False at the end, or on an error, which the table then has. Texts last until the next call. */
bool table_next(struct table *table, struct cell cells[MAX_COLUMNS]);
void table_close(struct table *table);
