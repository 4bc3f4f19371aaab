/* Finds an instruction's line in a code object's table. Pure, and safe on any bytes. */
#pragma once

#include "base/util.h"

/* `instruction` counts two-byte units. One that has no line gets that of the one before it. */
int64_t line_in_3_10_table(struct text table, int64_t first_line, int64_t instruction);
/* From Python 3.11. */
int64_t line_in_location_table(struct text table, int64_t first_line, int64_t instruction);
