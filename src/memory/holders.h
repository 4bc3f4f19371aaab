/* Adds live blocks up by owner, for a snapshot. Safe on a table that a crash has damaged. */
#pragma once

#include "base/buffer.h"
#include "memory/block_table.h"

/* False without memory. */
bool holders_count(struct memory_account *account, const struct block_table *table);
/* Appends the value of HOLDERS_KEY: as it was at a request that failed, if that has only just
 * happened or `is_of_failure`; or else now. False if blocks were not followed, or without memory.
 */
bool holders_describe(struct buffer *json, const struct block_table *table, bool is_of_failure);
