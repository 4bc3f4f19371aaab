/* The longest spans in a stretch of a trace, gathered in bounded memory. */
#pragma once

#include "analysis/call.h"
#include "analysis/intervals.h"
#include "base/error.h"

struct closeup_span {
    const struct text *name;
    bool is_on_device;
    int64_t pid;
    int64_t tid;
    int64_t start_ns; /* from the start of the window */
    int64_t duration_ns;
};

/* The caller zeroes it and sets the first two members. */
struct closeup {
    struct interval window;
    size_t most_spans;

    ARRAY(struct closeup_span) spans;
    size_t left_out;
    int64_t least_ns; /* shorter spans no longer have a chance */
    struct labels labels;
    ARRAY(const struct text *) row_titles;
    struct map row_names; /* from a hash of pid and tid to a position plus one */
};

/* Fills several closeups in one pass, and leaves their spans by row, parents first. */
int closeups_read(struct closeup *closeups, size_t count, const char *path, struct fault *fault);
/* Halves `most_spans`, and drops the shortest spans to match. */
void closeup_halve(struct closeup *closeup);
/* NULL if the trace gives the span's row no name. */
const struct text *closeup_row_name(const struct closeup *closeup, const struct closeup_span *span);
void closeup_free(struct closeup *closeup);

/* 0 for spans of one row. Devices come after hosts. */
int closeup_compare_rows(const struct closeup_span *one, const struct closeup_span *other);
