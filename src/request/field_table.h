/* Tables that describe structures of options. They drive flags, help, the environment, Python's
 * keywords and JSON, and take a caller's structure of any size that was ever released. */
#pragma once

#include "base/error.h"

enum field_type {
    /* An int64_t. */
    FIELD_FLAG,
    FIELD_COUNT,
    FIELD_RATE, /* a count, or SIDETRACE_OFF */
    FIELD_DURATION,
    FIELD_WALL_TIME,
    FIELD_SIZE,
    /* A uint64_t, and a pointer to the caller's string. */
    FIELD_ACTIVITIES,
    FIELD_PATH
};

struct field {
    const char *name;
    enum field_type type;
    size_t offset;
    int64_t least;
    int64_t most;
    const char *help;
    int64_t unset;        /* the value that leaves it out */
    const char *flag;     /* of `sidetrace run`, if it has one */
    const char *variable; /* through which that reaches the job */
    /* In place of the type's own way, or NULL. */
    int (*set)(void *options, const char *value, struct error *error);
};

struct field_table {
    const struct field *fields; /* it ends with an entry that has no name */
    const char *title;          /* such as "a request" */
    size_t size;
    size_t min_size;             /* of the oldest release */
    const char *how_to_make_one; /* for a caller who has not set the size */
    const void *defaults;        /* for the members that an older caller lacks; NULL is zeros */
};

#define SIZE_THROUGH(type, member) (offsetof(type, member) + sizeof(((type *)0)->member))

static inline bool field_is_numeric(const struct field *field)
{
    return field->type <= FIELD_SIZE;
}

int64_t field_number(const struct field *field, const void *options);
bool field_is_set(const struct field *field, const void *options);
int fields_set(const struct field_table *table, void *options, const char *name, const char *value,
               struct error *error);

/* Copies a caller's structure, which begins with its size, into a whole one. */
int fields_import(const struct field_table *table, void *whole, const void *callers,
                  struct error *error);
/* The other way. It is an error if a member is set that the caller's structure lacks. */
int fields_export(const struct field_table *table, void *callers, const void *whole,
                  struct error *error);
/* fields_import, and a check of each value. */
int fields_accept(const struct field_table *table, void *whole, const void *callers,
                  struct error *error);
