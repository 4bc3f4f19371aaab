/* One run of a compiler in the job. */
#pragma once

#include "analysis/intervals.h"

enum compiler { COMPILER_DYNAMO, COMPILER_JAX, COMPILER_TORCH_XLA };

/* Each text is NULL where the trace does not say. */
struct compilation {
    struct interval time;
    enum compiler compiler;
    bool is_repeated;
    const struct text *function;
    const struct text *file;
    int64_t line;
    const struct text *guard; /* that failed */
};

/* A zeroed one is empty, and `items` is the owner's to free. */
typedef ARRAY(struct compilation) compilation_list;
