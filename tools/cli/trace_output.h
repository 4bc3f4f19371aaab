/* What the commands that write a trace from other traces share. */
#pragma once

#include <limits.h>

#include "cli/commands.h"
#include "writers/convert.h"
#include "writers/format.h"

/* The absolute path to write. In a directory, the file is named after `model`. */
void name_output(const struct arguments *arguments, char path[PATH_MAX], const char *output,
                 const char *model);
/* Refuses what cannot be read more than once. `format` is as from trace_format. */
int check_input(const char *path, enum format *format, struct error *error);
/* Shows progress under the command's name, and ends at an interrupt. */
int write_source(const struct arguments *arguments, struct conversion *conversion,
                 struct event_producer *source, struct error *error);
/* Says what is wrong with an input, and tells whether some of it had to be left out. */
bool warn_of_input(const char *path, const struct trace_info *info);
/* The file appears whole or not at all. */
int save_text(const char *path, struct text contents, struct error *error);
