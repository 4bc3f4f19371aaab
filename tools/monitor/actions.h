/* The monitor's slow work, on two threads: captures and comparisons on one, and the user's command
 * on the other. */
#pragma once

#include <sys/stat.h>

#include "monitor/drift.h"
#include "monitor/options.h"

enum action_kind {
    ACTION_PERIODIC,
    ACTION_HEALTHY,
    ACTION_SLOWDOWN,
    ACTION_LATE_RANK,
    ACTION_SNAPSHOT
};

struct action {
    enum action_kind kind;
    int64_t step_ns;
    struct slowdown slowdown;
    int64_t rank, late_ns;
    /* Of a snapshot. */
    struct sidetrace_report report;
    bool is_untold;         /* another rank's report tells the user's command of it */
    struct stat as_written; /* `actions_add` sets it */
};

/* `on_trace` runs on either thread. */
void actions_begin(const struct monitor_options *options, pid_t job,
                   void (*on_trace)(const struct sidetrace_report *report));
/* Never waits. */
void actions_add(const struct action *action);
/* Whether a capture of that kind is waiting or under way. */
bool actions_include(enum action_kind kind);
/* No more is captured, and the commands that wait share one time limit. */
void actions_note_end_of_job(void);
bool actions_are_done(void);
