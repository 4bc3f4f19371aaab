/* Reads a journal into the event stream, up to a cut or a damaged block. */
#pragma once

#include "base/error.h"
#include "model/trace.h"

bool journal_has_magic(int fd);

/* Reads it all, but keeps only the info. */
int journal_read_info(const char *path, struct trace_info *info);

/* Sets `info`, whose report then describes what the journal really holds. If `known` is given, it
 * stands in for a final report that could not be written to the journal. `path` is for messages. */
int journal_read(int fd, const char *path, const struct sidetrace_report *known,
                 struct event_consumer *sink, struct trace_info *info, struct error *error);
