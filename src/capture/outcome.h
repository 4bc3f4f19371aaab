/* Turns what happened to a capture into its outcome, reason and message. Pure. */
#pragma once

#include "base/error.h"
#include "capture/window.h"
#include "ring/range.h"

struct capture_facts {
    struct window window;     /* closed */
    struct error start_error; /* the journal, or its thread, could not be made */
    enum pool_dryness dryness;
    bool journal_is_full;
    enum shortfall shortfall;
    int journal_error;
    bool is_cancelled;
    enum sidetrace_stage source_error_stage; /* in which a source first failed */
};

/* The report comes with its counts, sources and the stages entered. */
void outcome_settle(struct sidetrace_report *report, const struct capture_facts *facts);
/* Of a window that was not cut short: complete or partial. */
void outcome_settle_whole(struct sidetrace_report *report, enum sidetrace_stage source_error_stage);
