/* Arguments that are already in slots, so that a record takes them in one copy. */
#pragma once

#include "record/record.h"

struct sidetrace_packed_args {
    size_t count;
    struct sidetrace_arg *args; /* the same in their public form; in this allocation */
    size_t slot_count;
    struct slot slots[];
};
