/* The process's interned names: lock-free, append-only and of fixed size. */
#pragma once

#include "base/util.h"
#include "sidetrace.h"

#define NAME_MAX_LENGTH MIB
#define NAMES_SIZE (32 * MIB)

/* For text that may never repeat. It gives 0 once a part of the table is used, and so leaves the
 * rest to sidetrace_intern, whose callers have no other way to name an event. */
sidetrace_name names_intern_if_room(struct text text);
/* For names that another interface, such as NVTX, must keep. They may use half of the table. */
sidetrace_name names_intern_foreign(struct text text);

/* 0 if it has not been interned. */
sidetrace_name names_find(struct text text);

/* Empty for 0, or for a value that is no name. */
struct text names_text(sidetrace_name name);

/* Keeps a copy of the table in NAMES_SIZE zeroed bytes from now on; NULL ends that. */
void names_mirror_to(uint32_t *copy);
/* Makes names_text answer from another process's copy. Only while there is one thread. */
void names_read_from(const uint32_t *copy);
