/* File-system helpers. Each returns 0 or a negative errno. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

int write_all(int fd, const void *bytes, size_t length);

/* Reads a small file into a string, cutting what does not fit. `length` may be NULL. */
int read_small_file(const char *path, char *contents, size_t size, size_t *length);

/* Makes the missing directories above the last component of `path`. */
int make_parent_directories(const char *path, mode_t mode, struct error *error);

/* A file in memory that cannot shrink; or -1, as where that size would raise SIGXFSZ. */
int memory_file_create(const char *name, size_t size);

/* Up to the hard limit. Not in a job, whose own children would inherit it. */
void raise_descriptor_limit(void);

/* Formats into PATH_MAX bytes; -ENAMETOOLONG if that is too few. */
int path_format(char *path, const char *format, ...) PRINTF_LIKE(2);

/* Puts the working directory before a relative path, without looking at the disk. */
int path_absolute(char *absolute, const char *path);
