/* Which format a file name asks for. */
#pragma once

#include "base/util.h"

enum format {
    FORMAT_DIRECTORY,
    FORMAT_JSON,
    FORMAT_JSON_GZ,
    FORMAT_XSPACE,
    FORMAT_PERFETTO,
    FORMAT_JOURNAL,
    FORMAT_COUNT
};

#define DEFAULT_EXTENSION ".pt.trace.json.gz"
#define PARTIAL_EXTENSION ".partial.sidetrace"

enum format format_of(const char *path);
/* The length of the path without the extension that picks its format. */
size_t format_stem_length(const char *path);
