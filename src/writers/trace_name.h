/* The names that traces get in a directory: HOST.rankN[.TRIGGER.stepS].TIME.pt.trace.json.gz
 *
 * TensorBoard takes the number before the extension for the time, and the rest for the worker. */
#pragma once

#include "base/util.h"

struct trace_name {
    struct text host;
    int64_t rank;
    struct text trigger; /* of a snapshot; else empty, and there is no step */
    int64_t step;
    int64_t unix_ns;
};

/* Into PATH_MAX bytes. 0 or -ENAMETOOLONG. */
int trace_name_format(char *path, const char *directory, const struct trace_name *name);
/* False if the file has a name of another form. The result borrows from `file`. */
bool trace_name_parse(const char *file, struct trace_name *name);
