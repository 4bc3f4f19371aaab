#include "model/report.h"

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

void report_add_source(struct sidetrace_report *report,
                       const struct sidetrace_source_report *source)
{
    if (report->source_count < COUNT_OF(report->sources))
        report->sources[report->source_count++] = *source;
}

void report_set_source(struct sidetrace_report *report,
                       const struct sidetrace_source_report *source)
{
    for (size_t at = 0; at < MIN(report->source_count, COUNT_OF(report->sources)); at++)
        if (strcmp(report->sources[at].name, source->name) == 0) {
            report->sources[at].status = source->status;
            COPY_STRING(report->sources[at].reason, source->reason);
            COPY_STRING(report->sources[at].message, source->message);
            return;
        }
    report_add_source(report, source);
}

bool report_export(struct sidetrace_report *to, const struct sidetrace_report *report)
{
    if (!to || to->size < sizeof to->size)
        return false;
    size_t size = MIN(to->size, sizeof *report);
    memcpy(to, report, size);
    to->size = size;
    return true;
}

bool outcome_has_trace(enum sidetrace_outcome outcome)
{
    return outcome == SIDETRACE_OUTCOME_COMPLETE || outcome == SIDETRACE_OUTCOME_PARTIAL ||
           outcome == SIDETRACE_OUTCOME_TRUNCATED;
}
