/* What the commands print, and how they exit. Users' text never reaches a terminal as control
 * codes. */
#pragma once

#include <stdio.h>

#include "base/json_emit.h"
#include "sidetrace.h"

enum exit_status { EXIT_COMPLETE, EXIT_FAILED, EXIT_USAGE, EXIT_INCOMPLETE, EXIT_REJECTED };

enum exit_status exit_status_of(enum sidetrace_outcome outcome);

/* A line on standard output. */
void say(const char *format, ...) PRINTF_LIKE(1);
/* A line on standard error, after "sidetrace: ". */
void complain(const char *format, ...) PRINTF_LIKE(1);
/* Prints the buffer as it is, and frees it. */
void print_buffer(struct buffer *text);
/* Opens an object in an empty buffer. print_json_line closes it, prints it and frees the buffer. */
struct json_emitter begin_json_line(struct buffer *line, json_escaper *escape);
void print_json_line(struct json_emitter *json);
void print_report_json(const struct sidetrace_report *report);
/* Says on standard error what went wrong, if anything did. `who` may be empty. */
void complain_of_outcome(const char *who, const struct sidetrace_report *report);

/* Complaints for code that Python calls too, which prints nothing. Each ends with a NUL. */
void note_add(struct buffer *notes, const char *format, ...) PRINTF_LIKE(2);
void note_outcome(struct buffer *notes, const char *who, const struct sidetrace_report *report);
/* Whether both are partial for one reason, which is then worth saying only once. */
bool are_partial_alike(const struct sidetrace_report *one, const struct sidetrace_report *other);
/* Also frees them. */
void complain_of_notes(struct buffer *notes);

/* A line that the next replaces, shown only if standard error is a terminal. Printing removes it.
 */
bool progress_is_shown(void);
void progress_show(const char *format, ...) PRINTF_LIKE(1);
void progress_clear(void);
