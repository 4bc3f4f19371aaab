/* The columns of each view, for programs. */
#pragma once

#include "analysis/views.h"
#include "render/cells.h"

const struct column *view_columns(enum view view);
/* The name's text lasts until `scratch` changes. */
void view_row_cells(const struct view_row *row, enum view view, struct buffer *scratch,
                    struct cell *cells);

/* Each is 0 where it is not known. */
double row_per_second(const struct view_row *row, enum figure figure);
double row_bus_bytes_per_second(const struct view_row *row);
