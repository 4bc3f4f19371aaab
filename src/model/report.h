/* The report of a request: its changes, and its JSON. */
#pragma once

#include "base/error.h"
#include "base/json_emit.h"
#include "base/json_pull.h"
#include "sidetrace.h"

/* A report in the pending stage, with everything else null. */
void report_init(struct sidetrace_report *report);

/* Ends the running stage as ok, unless it is marked as an error, and begins the next. */
void report_enter_stage(struct sidetrace_report *report, enum sidetrace_stage stage);

/* Does nothing if the list is full. */
void report_add_source(struct sidetrace_report *report,
                       const struct sidetrace_source_report *source);
/* Replaces the result of the source with that name, or else adds it. */
void report_set_source(struct sidetrace_report *report,
                       const struct sidetrace_source_report *source);
/* Into a caller's structure, of any release's size. False if that size is not set. */
bool report_export(struct sidetrace_report *to, const struct sidetrace_report *report);

const char *status_name(enum sidetrace_status status);
bool outcome_has_trace(enum sidetrace_outcome outcome);

void report_emit_json(struct json_emitter *json, const char *key,
                      const struct sidetrace_report *report);
/* The report alone, with spaces. */
void report_add_json(struct buffer *out, const struct sidetrace_report *report,
                     json_escaper *escape);
/* A wall-clock time or offset, small enough that two can be added. Null gives 0. */
int64_t json_clock_ns(struct json *json);
/* A whole text that report_add_json wrote. False for any other. */
bool report_decode(struct text text, struct sidetrace_report *report);
/* Keys that a later release adds are passed over. */
void report_read_json(struct json *json, struct sidetrace_report *report);
