/* Vendors' libraries, which are opened at run time and never closed. */
#pragma once

#include <limits.h>

#include "base/util.h"

/* Whether a library whose file name begins so is loaded. It takes no lock.
 * `path` gets PATH_MAX bytes, and may be NULL. */
bool library_is_loaded(const char *prefix, char *path);
/* The handle of such a library, or NULL. It loads nothing. */
void *library_loaded(const char *prefix);

struct library_symbol {
    const char *name;
    void *address; /* of a function pointer */
};

/* Fills in each pointer. Returns the name of the first that is missing, or NULL. */
const char *library_bind(void *library, const struct library_symbol *symbols, size_t count);

/* For a table whose members have the functions' names and types. */
#define LIBRARY_MEMBER(function) __typeof__(function) *function; /* NOLINT */
#define LIBRARY_SYMBOL(table, function) {#function, (void *)&(table).function},
