/* Rows of typed cells, which JSON, CSV and Arrow render alike. */
#pragma once

#include "base/json_emit.h"
#include "model/samples.h"

enum cell_type {
    CELL_TEXT,
    CELL_INTEGER,
    CELL_BOOL,
    CELL_SECONDS, /* given in nanoseconds */
    CELL_REAL,
    CELL_PLACE, /* where rows are flat, the three columns "file", "line" and "function" */
};

struct column {
    const char *key; /* NULL after the last */
    enum cell_type type;
};

enum { MAX_COLUMNS = 32 };

/* A zeroed one is null. */
struct cell {
    bool is_known;
    union {
        int64_t integer;
        double real;
        struct text text;
        const struct code_place *place;
    };
};

static inline struct cell integer_cell(bool is_known, int64_t value)
{
    return (struct cell){is_known, .integer = value};
}

static inline struct cell real_cell(bool is_known, double value)
{
    return (struct cell){is_known, .real = value};
}

/* Null if it is empty. */
static inline struct cell text_cell(struct text value)
{
    return (struct cell){value.length > 0, .text = value};
}

/* Null for NULL, and for one without a file. */
static inline struct cell place_cell(const struct code_place *place)
{
    return (struct cell){place && place->file.length > 0, .place = place};
}

/* As members of the open object. */
void cells_add_json(struct json_emitter *json, const struct column *columns,
                    const struct cell *cells);
/* Gives the columns with each place as three, which must fit in MAX_COLUMNS with their end. */
void columns_flatten(struct column *flat, const struct column *columns);
void cells_flatten(struct cell *flat, const struct column *columns, const struct cell *cells);
