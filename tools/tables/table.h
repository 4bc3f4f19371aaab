/* A table of a job's traces, which gives one row at a time and reads nothing before the first. */
#pragma once

#include "render/cells.h"
#include "tables/inputs.h"

struct table;

struct table_kind {
    const char *name;
    const struct column *columns; /* after "trace" if it is of the job, and "rank" */
    /* Of the job, all its traces are analysed first. Else one is held at a time, as its only one.
     */
    bool is_of_job;
    /* Reads the one trace, or prepares to give a trace's rows. May be NULL. 0 or a negative errno.
     */
    int (*begin)(struct table *table, struct job_trace *trace);
    /* Fills in the row at `table->position`, or a later one that it moves to. False past the last.
     */
    bool (*read)(struct table *table, struct job_trace *trace, struct cell *cells);
    /* Frees `table->state`. May be NULL. */
    void (*end)(struct table *table);
};

struct table {
    struct column columns[MAX_COLUMNS];
    struct error error; /* that ended the rows */

    const struct table_kind *kind;
    enum view view; /* or VIEWS */
    struct model_options options;
    struct buffer patterns;
    ARRAY(const char *) mine;
    struct inputs inputs;
    struct job job;
    struct job_trace *trace; /* whose rows come next, or NULL */
    size_t traces_begun;
    size_t position;
    int64_t first_id; /* of the trace's spans */
    void *state;
    struct buffer scratch;
};
