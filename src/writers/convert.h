/* Writes a journal, or any other source of events, in the format that the output's name asks for.
 */
#pragma once

#include "base/error.h"
#include "model/trace.h"

struct conversion {
    const char *journal;
    const char *output;                   /* an absolute path */
    const struct sidetrace_report *known; /* see journal_read; may be NULL */
    /* Called often. A negative errno ends the conversion; -ECANCELED is a cancel. May be NULL. */
    int (*progress)(void *context, double fraction);
    void *context;
    struct event_consumer *observer; /* also gets each event; may be NULL */

    struct trace_info info; /* the result */
};

/* Sends events to the sink, `begin` first, and sets `info`. */
struct event_producer {
    int (*read)(struct event_producer *source, struct event_consumer *sink, struct trace_info *info,
                struct error *error);
};

/* On an error, an older file of the output's name is intact. */
int convert_journal(struct conversion *conversion, struct error *error);
/* The same, with the source in place of the journal. */
int convert_source(struct conversion *conversion, struct event_producer *source,
                   struct error *error);

/* The write stage of a capture, in whichever process does it. Turns the journal into the output,
 * removes it unless that failed, and completes the report as far as the job had it. */
void convert_capture(struct conversion *conversion, struct sidetrace_report *report,
                     int64_t began_ns);
