/* What built-in sources need of a capture beyond the public sink. Valid from prepare until release
 * returns. */
#pragma once

#include "record/appender.h"
#include "sidetrace_source.h"

/* Tells this capture from others, for recorder_activities. */
uint32_t sink_epoch(const sidetrace_sink *sink);
bool sink_window_has_opened(const sidetrace_sink *sink);
/* See window_activities_at. */
uint64_t sink_activities_at(const sidetrace_sink *sink, int64_t start_ns, int64_t end_ns);
/* A RECORD_SAMPLE. Readers cut it to the window. */
void sink_add_sample(sidetrace_sink *sink, const struct record_draft *sample);
/* Also valid in `is_absent`. */
bool sink_takes_xspace(const sidetrace_sink *sink);
/* Ends the capture with buffer_full. */
void sink_report_buffer_full(sidetrace_sink *sink);

/* A quarter of the capture's buffer_size, the same each time; or NULL if that much is not left. */
char *sink_lend_memory(sidetrace_sink *sink, size_t *size);
/* Keeps that memory mapped for good, for a borrower that may still write to it. */
void sink_abandon_memory(sidetrace_sink *sink);
