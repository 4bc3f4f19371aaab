/* Copies the sound records of a dead process's ring into the new one. */
#pragma once

#include "ring/salvage.h"

/* `given` is the start of the pool as the file has it. The new ring's header must be sound. 0 or
 * -ENOMEM. */
int salvage_records(struct salvage *salvage, const struct pool *given);
