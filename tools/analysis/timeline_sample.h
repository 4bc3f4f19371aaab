/* The longest spans in a stretch of a trace, gathered in bounded memory. */
#pragma once

#include "analysis/call.h"
#include "analysis/intervals.h"
#include "base/error.h"

struct timeline_sample_span {
    const struct text *name;
    bool is_on_device;
    int64_t pid;
    int64_t tid;
    int64_t start_ns; /* from the start of the window */
    int64_t duration_ns;
};

/* The caller zeroes it and sets the first two members. */
struct timeline_sample {
    struct interval window;
    size_t max_spans;

    ARRAY(struct timeline_sample_span) spans;
    size_t left_out;
    int64_t min_ns; /* shorter spans are left out */
    struct string_table strings;
    ARRAY(const struct text *) row_titles;
    struct map row_names; /* from a hash of pid and tid to a position plus one */
};

/* Fills several samples in one pass, and leaves their spans by row, parents first. */
int timeline_samples_read(struct timeline_sample *samples, size_t count, const char *path,
                          struct error *error);
/* Halves `max_spans`, and drops the shortest spans to match. */
void timeline_sample_halve(struct timeline_sample *sample);
/* NULL if the trace gives the span's row no name. */
const struct text *timeline_sample_row_name(const struct timeline_sample *sample,
                                            const struct timeline_sample_span *span);
void timeline_sample_free(struct timeline_sample *sample);

/* 0 for spans of one row. Devices come after hosts. */
int timeline_sample_compare_rows(const struct timeline_sample_span *one,
                                 const struct timeline_sample_span *other);
