#pragma once

#include "model/stack_dump.h"

/* Adds each worker below this process, with its threads or with why it has none. `prefix` and the
 * wait are those of workers_ask. */
void stack_dump_add_workers(struct stack_dump *dump, const char *prefix);
