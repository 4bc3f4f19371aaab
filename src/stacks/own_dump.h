#pragma once

#include "model/stack_dump.h"

/* Adds this process, with its threads as they are now or with why they cannot be read. */
void stack_dump_add_self(struct stack_dump *dump);
