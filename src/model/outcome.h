/* The one owner of a report's outcome. Others hand in facts, and report_settle judges them. */
#pragma once

#include "base/util.h"
#include "sidetrace.h"

/* Gravest first, since a report gives one. outcome.c has each one's code, outcome and message. */
enum reason {
    REASON_NONE,
    /* There is no trace. */
    REASON_FORKED,
    REASON_EXITING,
    REASON_NO_BUFFER,
    REASON_NO_THREAD,
    REASON_TOO_MANY_UNWRITTEN,
    REASON_NO_FLIGHT,
    REASON_SNAPSHOT_LIMIT,
    REASON_BUSY,
    REASON_START_RESOURCES,
    REASON_START_IO,
    REASON_BAD_OUTPUT,
    REASON_MISSED_STEP,
    REASON_MISSED_TIME,
    REASON_CANCELLED,
    REASON_DIRECTORY_GONE,
    REASON_EMPTY_JOURNAL,
    REASON_WRITE_RESOURCES,
    REASON_WRITE_IO,
    /* The same, as a client sees it. */
    REASON_NOT_REACHED,
    REASON_DENIED,
    REASON_NOT_UNDERSTOOD,
    REASON_BAD_DOWNLOAD_PATH,
    REASON_REFUSED,
    REASON_ABORTED,
    REASON_CONNECTION_LOST,
    REASON_PROTOCOL_BROKEN,
    REASON_DOWNLOAD_IO,
    REASON_DIED_EARLY,
    REASON_REQUESTER_LEFT,
    /* The trace is cut short. */
    REASON_JOURNAL_RESOURCES,
    REASON_JOURNAL_IO,
    REASON_MAX_SIZE,
    REASON_BUFFER_FULL,
    REASON_STEP_TIMEOUT,
    REASON_NEVER_STEPPED,
    REASON_EXIT_BEFORE_WINDOW,
    REASON_STOPPED_BEFORE_WINDOW,
    REASON_EXIT,
    REASON_STOPPED,
    REASON_DAMAGED_RING,
    REASON_DAMAGED_CHILD,
    REASON_DAMAGED_JOURNAL,
    REASON_CUT_FILE,
    REASON_KILLED,
    REASON_RING_SHORT,
    REASON_RING_LACKS_STEPS,
    /* The trace has the whole window, but not all that happened in it. */
    REASON_RING_GAP,
    REASON_SOURCE_FAILED,
    REASON_DROPPED,
    REASON_OUT_OF_STEP,
    REASONS
};

/* The gravest thing that has gone wrong so far. In a zeroed one, nothing has. */
struct report_facts {
    enum reason reason;
    enum sidetrace_stage stage;
    char detail[900]; /* goes into the reason's message */
    char code[32];    /* of REASON_REFUSED and REASON_ABORTED: the one that the job gave */
};

void facts_add(struct report_facts *facts, enum reason reason, enum sidetrace_stage stage);
void facts_add_detail(struct report_facts *facts, enum reason reason, enum sidetrace_stage stage,
                      const char *format, ...) PRINTF_LIKE(4);
void facts_merge(struct report_facts *facts, const struct report_facts *more);
/* Does nothing unless its status is an error. */
void facts_add_source(struct report_facts *facts, const struct sidetrace_source_report *source,
                      enum sidetrace_stage stage);

/* Sets the outcome from the facts and from the report's own sources and count of dropped events.
 * A report that is settled already changes only to a worse outcome. */
void report_settle(struct sidetrace_report *report, const struct report_facts *given);
/* The same with one fact. */
void report_settle_as(struct sidetrace_report *report, enum reason reason,
                      enum sidetrace_stage stage, const char *detail);

/* Whether the report has that reason's code, which several reasons may share. */
bool report_has_code_of(const struct sidetrace_report *report, enum reason reason);
