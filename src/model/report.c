#include "model/report.h"

#include <stdarg.h>
#include <stdio.h>

void report_init(struct sidetrace_report *report)
{
    memset(report, 0, sizeof *report);
    report->size = sizeof *report;
    report->first_step = SIDETRACE_UNSET;
    report->last_step = SIDETRACE_UNSET;
    report->stages[SIDETRACE_STAGE_PENDING].status = SIDETRACE_STATUS_RUNNING;
}

static void end_running_stage(struct sidetrace_report *report)
{
    for (size_t stage = 0; stage < COUNT_OF(report->stages); stage++)
        if (report->stages[stage].status == SIDETRACE_STATUS_RUNNING)
            report->stages[stage].status = SIDETRACE_STATUS_OK;
}

void report_enter_stage(struct sidetrace_report *report, enum sidetrace_stage stage)
{
    end_running_stage(report);
    report->stage = stage;
    if (stage != SIDETRACE_STAGE_DONE)
        report->stages[stage].status = SIDETRACE_STATUS_RUNNING;
}

void report_set_outcome(struct sidetrace_report *report, enum sidetrace_outcome outcome,
                        enum sidetrace_stage stage, const char *reason, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(report->message, sizeof report->message, format, args);
    va_end(args);
    COPY_STRING(report->reason, reason);
    end_running_stage(report);
    report->outcome = outcome;
    report->stage = stage;
    report->stages[stage].status = SIDETRACE_STATUS_ERROR;
    if (!outcome_has_trace(outcome))
        report->output[0] = '\0';
}

void report_end_write(struct sidetrace_report *report, int64_t duration_ns,
                      const struct error *error, const char *journal)
{
    report->stages[SIDETRACE_STAGE_WRITE] =
        (struct sidetrace_stage_report){SIDETRACE_STATUS_OK, duration_ns};
    if (error->code == -ECANCELED)
        report_set_outcome(report, SIDETRACE_OUTCOME_CANCELLED, SIDETRACE_STAGE_WRITE, "cancelled",
                           "The capture was cancelled and its trace discarded.");
    else if (error->code == -ENOENT)
        report_set_outcome(report, SIDETRACE_OUTCOME_FAILED, SIDETRACE_STAGE_WRITE, "io",
                           "The trace was not written: %s. Leave the output's directory in place "
                           "during a capture.",
                           error->text);
    else if (error->code == -ENODATA)
        report_set_outcome(report, SIDETRACE_OUTCOME_FAILED, SIDETRACE_STAGE_WRITE, "io",
                           "The trace was not written: %s.", error->text);
    else if (error->code != 0)
        report_set_outcome(report, SIDETRACE_OUTCOME_FAILED, SIDETRACE_STAGE_WRITE,
                           error->code == -ENOMEM ? "resources" : "io",
                           "The trace was not written: %s. The journal is kept; run: sidetrace "
                           "convert %s -o OUTPUT",
                           error->text, journal);
}

bool outcome_has_trace(enum sidetrace_outcome outcome)
{
    return outcome == SIDETRACE_OUTCOME_COMPLETE || outcome == SIDETRACE_OUTCOME_PARTIAL ||
           outcome == SIDETRACE_OUTCOME_TRUNCATED;
}
