/* Adds live blocks up by owner, for a snapshot. Safe on a table that a crash has damaged. */
#pragma once

#include "base/buffer.h"
#include "memory/block_table.h"

/* False without memory. */
bool holders_count(struct memory_account *account, const struct block_table *table);
/* Appends the value of HOLDERS_KEY: as it was at a request that has just failed, or else now. False
 * if blocks were not followed, or without memory. */
bool holders_describe(struct buffer *json, const struct block_table *table);
