/* Quantities as people type them. Each returns 0, -EINVAL or -ERANGE. */
#pragma once

#include "base/util.h"

/* true, false, 1 or 0. */
int parse_flag(const char *text, int64_t *flag);
int parse_count(const char *text, int64_t *count);
/* 500ms, 2s, 1.5m; a bare number is seconds. */
int parse_duration(const char *text, int64_t *duration_ns);
/* 64MB, 32MiB; a bare number is bytes. */
int parse_size(const char *text, int64_t *bytes);
/* Unix seconds, 2026-01-31T14:30[:00][Z|+01:00], or 14:30[:00] today. Without a zone it is local.
 */
int parse_wall_time(const char *text, int64_t *unix_ns);
/* Complains on standard error, and gives the default, unless it is a time from 0 to the longest. */
int64_t duration_from_environment(const char *variable, const char *usual, const char *longest);
