#include "model/outcome.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "model/report.h"

#define HOW_TO_STEP                                                                         \
    "Steps are counted from a PyTorch optimizer, torch_xla's sync, a jitted function that " \
    "recurs, a step annotation, calls of sidetrace's step or what --step-on names; "
#define BEFORE_WINDOW                                                                           \
    " before the window opened, so nothing was recorded. Ask earlier, or wait for the collect " \
    "stage."
#define INSIDE_WINDOW " before the window ended. The trace holds what was recorded until then."

enum {
    PARTIAL = SIDETRACE_OUTCOME_PARTIAL,
    TRUNCATED = SIDETRACE_OUTCOME_TRUNCATED,
    CANCELLED = SIDETRACE_OUTCOME_CANCELLED,
    REJECTED = SIDETRACE_OUTCOME_REJECTED,
    FAILED = SIDETRACE_OUTCOME_FAILED,
    /* A capture that was still pending never began. */
    REJECTED_IF_PENDING = 0x100,
    TRUNCATED_OR_REJECTED = TRUNCATED | REJECTED_IF_PENDING,
    FAILED_OR_REJECTED = FAILED | REJECTED_IF_PENDING,
};

/* A message has at most one %s, for the detail. docs/captures.md lists the codes. */
static const struct {
    const char *code;
    int outcome;
    const char *message;
} reasons[REASONS] = {
    [REASON_FORKED] = {"forked", REJECTED,
                       "This process was forked from the one that holds the capture. Ask there."},
    [REASON_EXITING] = {"exit", REJECTED, "The job is exiting."},
    [REASON_NO_BUFFER] =
        {"resources", REJECTED,
         "There is no memory for the buffer. Ask again with a smaller buffer_size."},
    [REASON_NO_THREAD] = {"resources", REJECTED,
                          "The job cannot start a thread. Raise its limits and ask again."},
    [REASON_TOO_MANY_UNWRITTEN] =
        {"busy", REJECTED, "%s are still being written. Wait for them, and check the disk."},
    [REASON_NO_FLIGHT] =
        {"no_flight", REJECTED,
         "The flight recorder is off. Start the job with 'sidetrace run --flight'."},
    [REASON_SNAPSHOT_LIMIT] =
        {"limit", REJECTED,
         "The flight recorder has saved as much as max_files and max_bytes allow."},
    [REASON_BUSY] = {"busy", REJECTED,
                     "Another capture is under way in this process. Wait for it, or stop it."},
    [REASON_START_RESOURCES] =
        {"resources", FAILED_OR_REJECTED,
         "The job is short of resources: %s. Raise its limits and ask again."},
    [REASON_START_IO] = {"io", FAILED_OR_REJECTED,
                         "output: %s. Make room, or choose another output."},
    [REASON_BAD_OUTPUT] = {"invalid", FAILED_OR_REJECTED,
                           "output: %s. Choose a place that the job can write to."},
    [REASON_MISSED_STEP] = {"missed_start", REJECTED, "start_step: %s. Ask for a later step."},
    [REASON_MISSED_TIME] =
        {"missed_start", REJECTED,
         "start_at: that time had passed when the job could start. Ask for a later time."},
    [REASON_CANCELLED] = {"cancelled", CANCELLED,
                          "The capture was cancelled and its trace discarded."},
    [REASON_DIRECTORY_GONE] =
        {"io", FAILED,
         "The trace was not written: %s. Leave the output's directory in place during a capture."},
    [REASON_EMPTY_JOURNAL] = {"io", FAILED, "The trace was not written: %s."},
    [REASON_WRITE_RESOURCES] = {"resources", FAILED, "The trace was not written: %s -o OUTPUT"},
    [REASON_WRITE_IO] = {"io", FAILED, "The trace was not written: %s -o OUTPUT"},
    [REASON_NOT_REACHED] = {"unreachable", REJECTED, "%s"},
    [REASON_DENIED] = {"denied", REJECTED, "%s"},
    [REASON_NOT_UNDERSTOOD] = {"protocol", REJECTED, "%s"},
    [REASON_BAD_DOWNLOAD_PATH] = {"invalid", REJECTED, "%s"},
    [REASON_REFUSED] = {"protocol", REJECTED, "%s"},
    [REASON_ABORTED] = {"protocol", FAILED, "%s"},
    [REASON_CONNECTION_LOST] = {"unreachable", FAILED, "%s"},
    [REASON_PROTOCOL_BROKEN] = {"protocol", FAILED, "%s"},
    [REASON_DOWNLOAD_IO] = {"io", FAILED, "%s"},
    [REASON_DIED_EARLY] = {"killed", FAILED, "%sThe job died before anything was recorded."},
    [REASON_REQUESTER_LEFT] = {"cancelled", CANCELLED,
                               "%sIts requester left before the trace had come."},
    [REASON_JOURNAL_RESOURCES] =
        {"resources", TRUNCATED,
         "The journal could not be written: %s. The trace holds what came before."},
    [REASON_JOURNAL_IO] = {"io", TRUNCATED,
                           "The journal could not be written: %s. The trace holds what came "
                           "before; make room, or choose another output."},
    [REASON_MAX_SIZE] =
        {"max_size", TRUNCATED,
         "The journal reached max_size (%s bytes). Raise it, or record fewer steps or activities."},
    [REASON_BUFFER_FULL] = {"buffer_full", TRUNCATED,
                            "The buffer filled: events came faster than they could be saved, or "
                            "from too many threads, for buffer_size (%s bytes). Raise it, record "
                            "fewer activities, or write to a faster disk."},
    [REASON_STEP_TIMEOUT] = {"no_steps", TRUNCATED_OR_REJECTED,
                             "No step ended for %s s. " HOW_TO_STEP
                             "capture by duration, or raise step_timeout."},
    [REASON_NEVER_STEPPED] = {"no_steps", REJECTED,
                              "%s before any step ended. " HOW_TO_STEP
                              "without any, capture by duration."},
    [REASON_EXIT_BEFORE_WINDOW] = {"exit", TRUNCATED_OR_REJECTED, "The job exited" BEFORE_WINDOW},
    [REASON_STOPPED_BEFORE_WINDOW] = {"stopped", TRUNCATED_OR_REJECTED,
                                      "The capture was stopped" BEFORE_WINDOW},
    [REASON_EXIT] = {"exit", TRUNCATED, "The job exited" INSIDE_WINDOW},
    [REASON_STOPPED] = {"stopped", TRUNCATED, "The capture was stopped" INSIDE_WINDOW},
    [REASON_DAMAGED_RING] =
        {"damaged", TRUNCATED,
         "The process wrote over part of its flight recorder's ring before it died. The trace "
         "holds the rest; look for a write through a bad pointer."},
    [REASON_DAMAGED_CHILD] = {"damaged", TRUNCATED,
                              "The journal is damaged in a child process's part. The trace holds "
                              "the rest; copy the journal again if there is an original."},
    [REASON_DAMAGED_JOURNAL] = {"damaged", TRUNCATED,
                                "The journal is damaged at byte %s. The trace holds what came "
                                "before; copy the journal again if there is an original."},
    [REASON_CUT_FILE] = {"io", TRUNCATED,
                         "The trace was cut short after the capture. Copy it again."},
    [REASON_KILLED] =
        {"killed", TRUNCATED,
         "The journal ends before its capture did: the job was killed, or the file was cut or is "
         "still being written. The trace holds what was recorded until then."},
    [REASON_RING_SHORT] = {"ring_short", TRUNCATED,
                           "The ring reached back only %s s. Unless it was started only then, "
                           "raise its size or record fewer activities."},
    [REASON_RING_LACKS_STEPS] =
        {"no_steps", TRUNCATED,
         "The ring holds none of those steps, so the trace has all that it holds."},
    [REASON_RING_GAP] = {"ring_gap", PARTIAL,
                         "The ring may lack events from %s, when another capture had the sources "
                         "or they were starting. That capture's trace has its own window."},
    [REASON_SOURCE_FAILED] = {"source_failed", PARTIAL, "Events from the source %s"},
    [REASON_DROPPED] =
        {"dropped", PARTIAL,
         "%s events were dropped: each had no valid name, was too large, interrupted another on "
         "its thread, or was lost by its source. Shorten names and arguments."},
    [REASON_OUT_OF_STEP] = {"out_of_step", PARTIAL,
                            "This rank is too far behind the others to record the same steps, so "
                            "it recorded its own. Raise step_timeout to wait for it."},
};

static bool take_if_graver(struct report_facts *facts, enum reason reason,
                           enum sidetrace_stage stage)
{
    if (facts->reason != REASON_NONE && facts->reason <= reason)
        return false;
    *facts = (struct report_facts){.reason = reason, .stage = MIN(stage, SIDETRACE_STAGE_WRITE)};
    return true;
}

void facts_add(struct report_facts *facts, enum reason reason, enum sidetrace_stage stage)
{
    take_if_graver(facts, reason, stage);
}

void facts_add_detail(struct report_facts *facts, enum reason reason, enum sidetrace_stage stage,
                      const char *format, ...)
{
    if (!take_if_graver(facts, reason, stage))
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(facts->detail, sizeof facts->detail, format, args);
    va_end(args);
}

void facts_merge(struct report_facts *facts, const struct report_facts *more)
{
    if (more->reason != REASON_NONE && take_if_graver(facts, more->reason, more->stage))
        *facts = *more;
}

void facts_add_source(struct report_facts *facts, const struct sidetrace_source_report *source,
                      enum sidetrace_stage stage)
{
    if (source->status == SIDETRACE_STATUS_ERROR)
        facts_add_detail(facts, REASON_SOURCE_FAILED, stage, "%s are missing. %s", source->name,
                         source->message);
}

static enum sidetrace_outcome outcome_of(const struct report_facts *facts)
{
    int outcome = reasons[facts->reason].outcome;
    if (facts->reason == REASON_NONE)
        return SIDETRACE_OUTCOME_COMPLETE;
    return (outcome & REJECTED_IF_PENDING) && facts->stage == SIDETRACE_STAGE_PENDING
               ? SIDETRACE_OUTCOME_REJECTED
               : (enum sidetrace_outcome)(outcome & ~REJECTED_IF_PENDING);
}

static void explain(struct sidetrace_report *report, const struct report_facts *facts)
{
    const char *message = reasons[facts->reason].message;
    const char *place = strstr(message, "%s");
    COPY_STRING(report->reason, facts->code[0] ? facts->code : reasons[facts->reason].code);
    COPY_STRING(report->message, message);
    if (place)
        snprintf(report->message, sizeof report->message, "%.*s%s%s", (int)(place - message),
                 message, facts->detail, place + 2);
}

void report_settle(struct sidetrace_report *report, const struct report_facts *given)
{
    struct report_facts facts = *given;
    for (size_t at = 0; at < MIN(report->source_count, COUNT_OF(report->sources)); at++)
        facts_add_source(&facts, &report->sources[at], SIDETRACE_STAGE_COLLECT);
    if (report->dropped > 0)
        facts_add_detail(&facts, REASON_DROPPED, SIDETRACE_STAGE_COLLECT, "%" PRId64,
                         report->dropped);
    enum sidetrace_outcome outcome = outcome_of(&facts);
    /* The outcomes from `cancelled` on leave no trace, and none is worse than another. */
    if (MIN(outcome, SIDETRACE_OUTCOME_CANCELLED) <= report->outcome)
        return;
    report->outcome = outcome;
    report_enter_stage(report, SIDETRACE_STAGE_DONE);
    if (outcome == SIDETRACE_OUTCOME_COMPLETE)
        return;
    explain(report, &facts);
    report->stage = facts.stage;
    report->stages[facts.stage].status = SIDETRACE_STATUS_ERROR;
    if (!outcome_has_trace(outcome))
        report->output[0] = '\0';
}

void report_settle_as(struct sidetrace_report *report, enum reason reason,
                      enum sidetrace_stage stage, const char *detail)
{
    struct report_facts facts = {0};
    facts_add_detail(&facts, reason, stage, "%s", detail);
    report_settle(report, &facts);
}

bool report_has_code_of(const struct sidetrace_report *report, enum reason reason)
{
    return strcmp(report->reason, reasons[reason].code) == 0;
}
